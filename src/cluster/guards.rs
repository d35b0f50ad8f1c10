//! What must not be done to a member's directory.

use std::path::Path;

use super::storage::Identity;
use crate::journal;

const MEMBER_ADVICE: &str =
    "a cluster's member is mended by emptying its directory and starting it with --join";

/// The way to mend a member, in place of the advice for a single node.
pub fn advise_member(damage: &str) -> String {
    damage.replace(journal::REPAIR_ADVICE, MEMBER_ADVICE)
}

pub fn refuse_repair(directory: &Path) -> Result<(), String> {
    match Identity::read(directory) {
        Ok(None) => Ok(()),
        _ => Err(format!(
            "{}: {MEMBER_ADVICE}. If no other has the data, delete the file `node` and repair it into a single node",
            directory.display()
        )),
    }
}

/// A member's directory used alone would fork the data.
pub fn refuse_member(directory: &Path) -> Result<(), String> {
    Identity::read(directory)?.map_or(Ok(()), |_| {
        Err(format!(
            "{} belongs to a cluster; start it with --cluster-port, or make a single node of it with \
             `hopperq dump` and `hopperq restore`",
            directory.display()
        ))
    })
}

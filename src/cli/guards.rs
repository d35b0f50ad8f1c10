//! A member's directory is not a single node's: it is neither served alone nor repaired.

use std::io;
use std::path::Path;

use crate::cluster::Identity;
use crate::journal::reader::Damage;

const SINGLE_NODE_ADVICE: &str = "restore a backup, or run `hopperq repair`";
const MEMBER_ADVICE: &str =
    "a cluster's member is mended by emptying its directory and starting it with --join";

/// Adds the way to mend `directory`, if the error is damage.
pub fn advise(error: io::Error, directory: &Path) -> io::Error {
    match error.downcast::<Damage>() {
        Ok(damage) => io::Error::new(io::ErrorKind::InvalidData, format!("{damage}; {}", advice(directory))),
        Err(other) => other,
    }
}

pub fn advice(directory: &Path) -> &'static str {
    if may_be_member(directory) { MEMBER_ADVICE } else { SINGLE_NODE_ADVICE }
}

pub fn refuse_repair(directory: &Path) -> Result<(), String> {
    if may_be_member(directory) {
        return Err(format!(
            "{}: {MEMBER_ADVICE}. If no other has the data, delete the file `node` and repair it as a single node's",
            directory.display()
        ));
    }
    Ok(())
}

/// A member's directory used alone would fork the data.
pub fn refuse_member(directory: &Path) -> Result<(), String> {
    if identity(directory)?.is_some() {
        return Err(format!(
            "{} belongs to a cluster; start it with --cluster-port, or make a single node of it with \
             `hopperq dump` and `hopperq restore`",
            directory.display()
        ));
    }
    Ok(())
}

pub fn identity(directory: &Path) -> Result<Option<Identity>, String> {
    Identity::read(directory).map_err(|error| advise(error, directory).to_string())
}

/// An identity that cannot be read counts too.
fn may_be_member(directory: &Path) -> bool {
    !matches!(Identity::read(directory), Ok(None))
}

//! Replacing a member's files with the leader's, so that a crash at any point leaves one or the other.
//!
//! The new files' directory is renamed at each stage, which tells a restart what remains to be done.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::journal::disk::{Directory, Disk, sync_path};
use crate::journal::files::is_state_file;

/// Still arriving: discard it.
const INCOMING: &str = "incoming";
/// Whole: remove the old files.
const RECEIVED: &str = "received";
/// The old files are gone: move the new ones up.
const INSTALLING: &str = "installing";

/// An empty directory to receive files in.
pub fn incoming(directory: &Path) -> io::Result<PathBuf> {
    discard_incoming(directory)?;
    fs::create_dir(directory.join(INCOMING)).map(|()| directory.join(INCOMING))
}

/// The files in `source` must have been synced.
pub fn install(directory: &Path, source: &Path) -> io::Result<()> {
    sync_path(source)?;
    fs::rename(source, directory.join(RECEIVED))?;
    finish_install(directory)
}

/// The directory that [`finish_install`] would install, if there is one.
pub fn unfinished_install(directory: &Path) -> Option<PathBuf> {
    [RECEIVED, INSTALLING].map(|name| directory.join(name)).into_iter().find(|path| path.exists())
}

/// Call it before the journal is opened.
pub fn finish_install(directory: &Path) -> io::Result<()> {
    let (received, installing) = (directory.join(RECEIVED), directory.join(INSTALLING));
    if received.try_exists()? {
        sync_path(directory)?;
        state_files(directory)?.iter().try_for_each(|name| fs::remove_file(directory.join(name)))?;
        sync_path(directory)?;
        fs::rename(received, &installing)?;
    }
    if installing.try_exists()? {
        sync_path(directory)?;
        for name in state_files(&installing)? {
            fs::rename(installing.join(&name), directory.join(&name))?;
        }
        sync_path(directory)?;
        fs::remove_dir_all(installing)?;
        sync_path(directory)?;
    }
    Ok(())
}

/// Removes what an unfinished transfer left.
pub fn discard_incoming(directory: &Path) -> io::Result<()> {
    fs::remove_dir_all(directory.join(INCOMING))
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn state_files(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = Directory::unlocked(directory)?.list()?;
    names.retain(|name| is_state_file(name));
    Ok(names)
}

//! Putting a new journal in a real directory, wholly or not at all.
//!
//! The work is done inside the directory, which may be a mount point or have a parent that is not ours.
//! Meanwhile it holds a subdirectory, `restoring` or `repairing`, beside which no server starts; the last
//! step takes that name away. A run that finds one undoes the interrupted work first.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::journal::disk::{Directory, Disk, sync_path};
use crate::journal::files::{self, NODE, RESERVE, UNFINISHED_SNAPSHOT};

const RESTORING: &str = "restoring";
/// Holds the original files.
const REPAIRING: &str = "repairing";
/// Is written there once all of them have arrived, so any journal outside is then the new one.
const REPORT: &str = "report.txt";

/// Refuses a directory in which a restore or a repair has not finished.
pub fn refuse_unfinished(path: &Path) -> Result<(), String> {
    match [(RESTORING, "restore"), (REPAIRING, "repair")].iter().find(|(name, _)| path.join(name).is_dir()) {
        Some((_, tool)) => {
            Err(format!("a {tool} of {} has not finished; run `hopperq {tool}` again", path.display()))
        }
        None => Ok(()),
    }
}

/// A directory that is locked against servers.
pub struct Site {
    path: PathBuf,
    pub disk: Arc<Directory>,
}

impl Site {
    /// Has `fill` write a journal into a directory that holds none, creating it if need be.
    pub fn restore<T>(path: &Path, fill: impl FnOnce(Arc<dyn Disk>) -> io::Result<T>) -> io::Result<T> {
        let is_new = !path.exists();
        let site = Site::new(path, Directory::create(path))?;
        if path.join(RESTORING).is_dir() {
            site.undo_restore()?;
        }
        refuse_unfinished(path).map_err(io::Error::other)?;
        if let Some(name) = own_files(path)?.first() {
            let fault = format!("{} is not empty: it holds {name}; choose a new --data-dir", path.display());
            return Err(io::Error::other(fault));
        }
        fs::create_dir(path.join(RESTORING))?;
        site.disk.sync()?;
        let filled = fill(site.disk.clone()).and_then(|value| site.hand_over().map(|()| value));
        if filled.is_ok() {
            fs::remove_dir(path.join(RESTORING))?;
            site.disk.sync()?;
        } else {
            site.undo_restore()?;
            if is_new {
                fs::remove_dir(path)?;
            }
        }
        filled
    }

    pub fn for_repair(path: &Path) -> io::Result<Site> {
        let site = Site::new(path, Directory::lock(path))?;
        if path.join(REPAIRING).is_dir() {
            site.undo_repair()?;
        }
        refuse_unfinished(path).map_err(io::Error::other)?;
        Ok(site)
    }

    /// Sets the journal aside with `report`, and has `fill` write another. Says where the original now is.
    pub fn repair(
        &self,
        report: &str,
        fill: impl FnOnce(Arc<dyn Disk>) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let aside = self.path.join(REPAIRING);
        fs::create_dir(&aside)?;
        let replace = || {
            self.disk.sync()?;
            move_own_files(&self.path, &aside)?;
            fs::write(aside.join(REPORT), report)?;
            sync_path(&aside.join(REPORT))?;
            sync_path(&aside)?;
            fill(self.disk.clone())?;
            self.hand_over()
        };
        if let Err(error) = replace() {
            return self.undo_repair().and(Err(error));
        }
        let mut names = (1..).map(|number| self.path.join(format!("damaged-{number}")));
        let kept = names.find(|path| !path.exists()).expect("some number is free");
        fs::rename(aside, &kept)?;
        self.disk.sync().map(|()| kept)
    }

    fn new(path: &Path, disk: io::Result<Directory>) -> io::Result<Site> {
        let named = |error| io::Error::other(format!("cannot use {}: {error}", path.display()));
        Ok(Site { path: path.into(), disk: Arc::new(disk.map_err(named)?) })
    }

    fn undo_restore(&self) -> io::Result<()> {
        self.remove_own_files()?;
        fs::remove_dir(self.path.join(RESTORING))
    }

    fn undo_repair(&self) -> io::Result<()> {
        let aside = self.path.join(REPAIRING);
        if aside.join(REPORT).exists() {
            self.remove_own_files()?;
            fs::remove_file(aside.join(REPORT))?;
            sync_path(&aside)?;
        }
        move_own_files(&aside, &self.path)?;
        fs::remove_dir(aside)
    }

    fn remove_own_files(&self) -> io::Result<()> {
        own_files(&self.path)?.iter().try_for_each(|name| self.disk.remove(name))?;
        self.disk.sync()
    }

    /// What root writes must belong to the directory's owner, as whom the server runs.
    fn hand_over(&self) -> io::Result<()> {
        if rustix::process::geteuid().is_root() {
            let owner = self.path.metadata()?;
            for name in own_files(&self.path)? {
                chown(self.path.join(name), Some(owner.uid()), Some(owner.gid()))?;
            }
        }
        Ok(())
    }
}

/// A member's identity is among them, since it must not outlive its data. Any other file is left alone.
fn own_files(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = Directory::unlocked(directory)?.list()?;
    names
        .retain(|name| files::is_state_file(name) || [UNFINISHED_SNAPSHOT, RESERVE, NODE].contains(&&**name));
    Ok(names)
}

fn move_own_files(from: &Path, to: &Path) -> io::Result<()> {
    own_files(from)?.iter().try_for_each(|name| fs::rename(from.join(name), to.join(name)))?;
    sync_path(to).and_then(|()| sync_path(from))
}

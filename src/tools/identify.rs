//! Working out which file is which, when names and headers disagree.

use std::io::{self, ErrorKind};

use super::report::{MENDED, Report};
use super::view::View;
use crate::journal::disk::{Disk, Mode};
use crate::journal::files::{self, BodyFile, SNAPSHOT, parse_pack_name};
use crate::journal::frame::{FILE_HEADER_BYTES, FileHeader, FileKind};
use crate::journal::reader::FrameReader;

/// Leaves in `view` only this directory's files, each under its true name and with a sound header.
/// Gives the directory's salt, or `None` if no header is sound.
pub fn identify(view: &View, report: &mut Report) -> io::Result<Option<u64>> {
    let read = |name: String| Ok((read_header(view, &name)?, name));
    let headers = view.list()?.into_iter().map(read).collect::<io::Result<Vec<_>>>()?;
    let sound = || headers.iter().filter_map(|(header, _)| *header);
    // The snapshot comes last, and so breaks a tie.
    let commonest = sound().max_by_key(|header| sound().filter(|other| other.salt == header.salt).count());
    let Some(FileHeader { salt, .. }) = commonest else { return Ok(None) };

    let mut misplaced = Vec::new();
    for (header, name) in &headers {
        let path = view.path(name);
        match *header {
            Some(header) if header.salt != salt => {
                report.damage(&path, 0, "it belongs to another data directory", "left out");
                view.remove(name)?;
            }
            Some(header) if *name != true_name(header, name) => {
                report.damage(&path, 0, "it belongs to another place in the log", "put back in its place");
                let parked = format!("misplaced {name}");
                view.rename(name, &parked)?;
                misplaced.push((parked, true_name(header, name)));
            }
            Some(_) => {}
            // If it was needed, it is reported as missing.
            None if view.size(name)? <= FILE_HEADER_BYTES as u64 => view.remove(name)?,
            None if rebuild_header(view, name, salt)? => {
                report.damage(&path, 0, "its header is not sound", MENDED);
            }
            None => {
                report.damage(&path, 0, "neither its header nor any frame is sound", "left out");
                view.remove(name)?;
            }
        }
    }
    for (parked, name) in misplaced {
        if view.size(&name).is_ok() { view.remove(&parked)? } else { view.rename(&parked, &name)? }
    }
    Ok(Some(salt))
}

/// A sound header of a newer format is an error, since mending it would destroy what it describes.
fn read_header(view: &View, name: &str) -> io::Result<Option<FileHeader>> {
    let (file, mut bytes) = (view.open(name, Mode::Read)?, [0; FILE_HEADER_BYTES]);
    if file.size()? >= bytes.len() as u64 {
        file.read(&mut bytes, 0)?;
    }
    if !FileHeader::is_sound(&bytes) {
        return Ok(None);
    }
    let kinds = [FileKind::Segment, FileKind::Snapshot, FileKind::Pack];
    let decoded = kinds.into_iter().find_map(|kind| FileHeader::decode(&bytes, kind).transpose()).transpose();
    decoded.map_err(|error| io::Error::new(ErrorKind::Unsupported, format!("{}: {error}", view.path(name))))
}

fn true_name(header: FileHeader, name: &str) -> String {
    let pack = match header.kind {
        FileKind::Snapshot => return SNAPSHOT.into(),
        FileKind::Segment => None,
        FileKind::Pack => Some(parse_pack_name(name).map_or(0, |(_, generation)| generation)),
    };
    BodyFile { pack, ..BodyFile::segment(header.address, header.address) }.name()
}

/// A frame's checksum starts from its file's header, so one sound frame proves a guess.
fn rebuild_header(view: &View, name: &str, salt: u64) -> io::Result<bool> {
    let (kind, addresses) = match (files::segment_address(name), parse_pack_name(name)) {
        (Some(address), _) => (FileKind::Segment, vec![address]),
        (_, Some((address, _))) => (FileKind::Pack, vec![address]),
        // A snapshot is taken where a segment starts.
        _ => (FileKind::Snapshot, view.segments()),
    };
    for address in addresses.into_iter().rev() {
        view.open(name, Mode::Write)?.write(&[&FileHeader { kind, salt, address }.encode()], 0)?;
        if FrameReader::open(view, name, kind)?.find_header(FILE_HEADER_BYTES as u64)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

//! Dumps: a refusal names a line, and whatever is accepted comes back the same from dump to restore.

use std::io;
use std::sync::Arc;

use hopperq::tools::{self, Checks};

use crate::disk::Memory;
use crate::structures;

pub fn lines(input: &[u8]) {
    // With the checks verified, hardly any change to a seed would get further.
    match restore(input, Checks::Ignore) {
        Ok(disk) => assert_round_trip(&dump(disk).expect("what was restored can be dumped"), input.len()),
        Err(error) => assert!(error.to_string().starts_with("line "), "{error}"),
    }
}

/// `seed` chooses a byte of the dump to cut at and to damage.
pub fn assert_round_trip(original: &str, seed: usize) {
    let restored = restore(original.as_bytes(), Checks::Verify).expect("a dump can be restored");
    // An empty state is stored with no time.
    if original.lines().count() > 2 {
        assert_eq!(original, dump(restored).unwrap());
    }
    let mut bytes = original.trim_end().as_bytes().to_vec();
    let position = seed.wrapping_mul(7919) % bytes.len();
    assert!(restore(&bytes[..position], Checks::Verify).is_err(), "a dump cut at {position} was accepted");
    bytes[position] ^= 0x10;
    assert!(restore(&bytes, Checks::Verify).is_err(), "a dump damaged at {position} was accepted");
}

pub fn dump(disk: Arc<Memory>) -> io::Result<String> {
    let mut output = Vec::new();
    tools::dump(disk, structures(), &mut output)?;
    Ok(String::from_utf8(output).expect("a dump is UTF-8"))
}

pub fn restore(input: &[u8], checks: Checks) -> io::Result<Arc<Memory>> {
    let disk = Memory::empty();
    tools::restore(input, checks, structures(), disk.clone()).map(|_| disk)
}

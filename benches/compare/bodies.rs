//! Message bodies that can be checked without being stored: a serial number, then noise that it selects.

use std::sync::LazyLock;

use crate::Result;

pub const LARGEST_BYTES: usize = 1 << 20;
const SERIAL_BYTES: usize = 8;
const NOISE_STARTS: usize = 1 << 17;
/// A prime stride keeps neighbouring bodies from overlapping, so that compression gains little.
const NOISE_STRIDE: usize = 4099;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let letters = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
    (0..NOISE_STARTS + LARGEST_BYTES)
        .map(|index| letters[xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes()) as usize % letters.len()])
        .collect()
});

/// Makes the noise now, so that the first measurement does not pay for it.
pub fn prepare() {
    LazyLock::force(&NOISE);
}

fn noise(serial: u32, body_bytes: usize) -> &'static [u8] {
    &NOISE[serial as usize * NOISE_STRIDE % NOISE_STARTS..][..body_bytes - SERIAL_BYTES]
}

pub fn write(serial: u32, body_bytes: usize, output: &mut Vec<u8>) {
    let digits: [u8; SERIAL_BYTES] = std::array::from_fn(|place| b'a' + (serial >> (4 * place) & 15) as u8);
    output.extend_from_slice(&digits);
    output.extend_from_slice(noise(serial, body_bytes));
}

/// The serial number of a body, if it is intact.
pub fn verify(body: &[u8]) -> Option<u32> {
    let (digits, rest) = body.split_first_chunk::<SERIAL_BYTES>()?;
    let serial = digits.iter().rev().try_fold(0, |serial, digit| {
        (b'a'..=b'p').contains(digit).then(|| serial << 4 | u32::from(digit - b'a'))
    })?;
    (rest == noise(serial, body.len())).then_some(serial)
}

/// Which bodies one server was sent, and which of them it gave back.
#[derive(Default)]
pub struct Ledger {
    taken: Vec<bool>,
}

impl Ledger {
    pub fn issue(&mut self) -> u32 {
        self.taken.push(false);
        self.taken.len() as u32 - 1
    }

    pub fn take(&mut self, serial: u32) -> Result<()> {
        match self.taken.get_mut(serial as usize).map(|taken| std::mem::replace(taken, true)) {
            Some(false) => Ok(()),
            Some(true) => Err(format!("message {serial} was delivered twice").into()),
            None => Err(format!("message {serial} was never sent").into()),
        }
    }
}

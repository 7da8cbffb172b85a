//! A time stamp's payload.

use std::time::{Duration, SystemTime};

use super::record::TIME_STAMP_SIZE;

const HELD: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeStamp {
    /// Nanoseconds since 1970.
    pub time: u64,
    /// The clock had gone back, so this repeats the time of the stamp before.
    pub is_held: bool,
}

impl TimeStamp {
    /// The stamp that follows one of the time `latest`, when the clock shows `now`.
    pub fn following(latest: u64, now: SystemTime) -> TimeStamp {
        let now = nanoseconds(now).unwrap_or(0);
        TimeStamp { time: now.max(latest), is_held: now < latest }
    }

    pub fn system_time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.time)
    }

    pub fn encode(self) -> [u8; TIME_STAMP_SIZE] {
        let (mut bytes, flags) = ([0; TIME_STAMP_SIZE], if self.is_held { HELD } else { 0 });
        bytes[..8].copy_from_slice(&self.time.to_le_bytes());
        bytes[8..].copy_from_slice(&flags.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; TIME_STAMP_SIZE]) -> TimeStamp {
        let [time @ .., a, b, c, d] = *bytes;
        let is_held = u32::from_le_bytes([a, b, c, d]) & HELD != 0;
        TimeStamp { time: u64::from_le_bytes(time), is_held }
    }
}

/// `None` before 1970. It stops in the year 2554.
pub fn nanoseconds(time: SystemTime) -> Option<u64> {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(since.as_nanos().try_into().unwrap_or(u64::MAX))
}

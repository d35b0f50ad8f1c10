use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970. The server's own time starts from the wall clock but never steps or goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub const NEVER: Time = Time(u64::MAX);

    /// How long ago `earlier` was; zero if it is still to come.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    /// Rounds up, so that nothing comes due early. `Duration::MAX` gives [`Time::NEVER`].
    fn add(self, duration: Duration) -> Time {
        let millis = u64::from(duration.subsec_nanos().div_ceil(1_000_000));
        Time(self.0.saturating_add(duration.as_secs().saturating_mul(1000)).saturating_add(millis))
    }
}

//! The time of day. Deadlines use `Instant`, which a clock that jumps cannot move.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// Without `TZ`, the zone's file is read directly: jiff would first list the whole zone database.
pub static LOCAL_ZONE: LazyLock<TimeZone> = LazyLock::new(|| match std::env::var_os("TZ") {
    Some(_) => TimeZone::system(),
    None => std::fs::read("/etc/localtime")
        .ok()
        .and_then(|zone| TimeZone::tzif("Local", &zone).ok())
        .unwrap_or(TimeZone::UTC),
});

pub fn local_now() -> ZonedDateTime {
    Timestamp::now().to_zoned_datetime(LOCAL_ZONE.clone())
}

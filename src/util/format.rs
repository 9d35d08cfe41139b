//! Formats values for messages.

/// "1 line", "2 lines", "3 matches", "4 entries".
pub fn format_count(count: impl TryInto<u64>, noun: &str) -> String {
    match (count.try_into().unwrap_or(u64::MAX), noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (count, Some(stem)) => format!("{count} {stem}ies"),
        (count, None) if noun.ends_with("ch") => format!("{count} {noun}es"),
        (count, None) => format!("{count} {noun}s"),
    }
}

/// The start of a text from outside, short enough to quote in a message.
pub fn truncate_for_message(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// "45 s", "12 min", "3 h 5 min".
pub fn format_duration(duration: std::time::Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

//! Lists the values of a TOML document by their full key paths. Runs on the thread that serves the request.

use toml_parser::parser::{Event, EventKind, RecursionGuard, parse_document};
use toml_parser::{Raw, Source};

const MAX_NESTING: u32 = 16;

/// Calls `visit` with the key path and the decoded text of each scalar. It skips what does not parse.
pub fn visit_scalars(text: &str, mut visit: impl FnMut(&[&str], &str)) {
    let source = Source::new(text);
    let mut path: Vec<String> = Vec::new();
    // For the current table and each open inline table or array, the length of `path` where its keys start.
    let mut key_starts = vec![0];
    let mut handle_event = |event: Event| {
        let raw = Raw::new_unchecked(&text[event.span().start()..event.span().end()], event.encoding(), event.span());
        let mut decoded = String::new();
        match event.kind() {
            EventKind::StdTableOpen | EventKind::ArrayTableOpen => path.clear(),
            EventKind::StdTableClose | EventKind::ArrayTableClose => key_starts = vec![path.len()],
            EventKind::InlineTableOpen | EventKind::ArrayOpen => key_starts.push(path.len()),
            EventKind::InlineTableClose | EventKind::ArrayClose => {
                key_starts.pop();
                path.truncate(key_starts.last().copied().unwrap_or(0));
            }
            EventKind::SimpleKey if path.len() < MAX_NESTING as usize => {
                raw.decode_key(&mut decoded, &mut ());
                path.push(decoded);
            }
            EventKind::Scalar => {
                let _kind = raw.decode_scalar(&mut decoded, &mut ());
                visit(&path.iter().map(String::as_str).collect::<Vec<_>>(), &decoded);
                path.truncate(key_starts.last().copied().unwrap_or(0));
            }
            EventKind::Newline if let [key_start] = key_starts[..] => path.truncate(key_start),
            _ => {}
        }
    };
    parse_document(&source.lex().into_vec(), &mut RecursionGuard::new(&mut handle_event, MAX_NESTING), &mut ());
}

#[cfg(test)]
mod tests {
    #[test]
    fn scalars_have_their_full_key_path_in_every_notation() {
        let text =
            "a.b = 'x'\n[\"t\".u]\nv = { p = \"y\", q = [1, { r = 2 }], s = 3 }\nw = '''\n[z]'''\n[[l]]\nk = 4\n";
        let mut scalars = Vec::new();
        super::visit_scalars(text, |path, value| scalars.push(format!("{}={value}", path.join("."))));
        assert_eq!(scalars, ["a.b=x", "t.u.v.p=y", "t.u.v.q=1", "t.u.v.q.r=2", "t.u.v.s=3", "t.u.w=[z]", "l.k=4"]);
    }
}

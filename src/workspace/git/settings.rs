//! Parses git's configuration format, and classifies its settings. Pure functions.

use std::ops::Range;

use crate::text::strip_bom_bytes;

#[derive(Clone, Debug)]
pub struct Setting {
    /// In lower case.
    pub section: String,
    pub subsection: Option<String>,
    /// In lower case.
    pub name: String,
    /// Without quotes and escapes. A name without a value has `true`.
    pub value: String,
    /// The bytes from the name to the end of the value's last line, without the line feed.
    pub span: Range<usize>,
    /// The bytes of the section header.
    pub header_span: Range<usize>,
}

/// The names whose value is a program in any section, such as `diff.NAME.textconv` and `remote.NAME.uploadpack`.
#[rustfmt::skip]
const PROGRAM_NAMES: &[&str] = &[
    "askpass", "browser", "clean", "difffilter", "driver", "editor", "external", "fsmonitor", "gitproxy", "helper",
    "hookspath", "httpd", "modulepath", "packobjectshook", "pager", "process", "program", "receivepack",
    "recentobjectshook", "smtpserver", "smudge", "templatedir", "textconv", "tunnel", "uploadpack", "vcs", "viewer",
];

impl Setting {
    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.name == name
    }

    pub fn is_include(&self) -> bool {
        self.is("include", "path") || self.is("includeif", "path")
    }

    /// Returns the key as `git config` spells it.
    pub fn format_key(&self) -> String {
        match &self.subsection {
            Some(subsection) => format!("{}.{subsection}.{}", self.section, self.name),
            None => format!("{}.{}", self.section, self.name),
        }
    }

    /// Whether the setting names a program, a file of further settings, or a transport that runs a program.
    pub fn can_run_program(&self) -> bool {
        if self.name == "fsmonitor" || self.section == "pager" {
            return !matches!(self.value.as_str(), "" | "true" | "false");
        }
        match (self.section.as_str(), self.name.as_str()) {
            _ if self.value.is_empty() => false,
            // Besides `!`, options such as `-c` and `--exec`, and subcommands such as `bisect run`, run programs.
            ("alias", _) => !self.value.split_whitespace().enumerate().all(is_plain_alias_word),
            ("submodule", "update") => self.value.starts_with('!'),
            ("protocol", "allow") => self.subsection.as_deref().is_none_or(|protocol| protocol == "ext"),
            ("lfs", "path" | "args") | ("hook", _) => true,
            (section, "path") => section != "submodule",
            (_, name) => name.ends_with("cmd") || name.ends_with("command") || PROGRAM_NAMES.contains(&name),
        }
    }
}

fn is_plain_alias_word((index, word): (usize, &str)) -> bool {
    const BUILTINS: &[&str] = &["add", "branch", "checkout", "commit", "diff", "log", "show", "status", "switch"];
    index > 0 && !word.starts_with("--out") || BUILTINS.contains(&word)
}

/// Returns `None` if `content` is malformed.
pub fn parse_settings(content: &[u8]) -> Option<Vec<Setting>> {
    let mut parser = Parser { content, offset: content.len() - strip_bom_bytes(content).len() };
    let mut settings = Vec::new();
    let mut header = None;
    while let Some(byte) = parser.peek() {
        let start = parser.offset;
        if byte.is_ascii_whitespace() {
            parser.offset += 1;
        } else if byte == b'#' || byte == b';' {
            parser.take_while(|byte| byte != b'\n');
        } else if byte == b'[' {
            header = Some((parser.parse_header()?, start..parser.offset));
        } else if byte.is_ascii_alphabetic() {
            let name = parser.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'-').to_lowercase();
            let value = parser.parse_value()?;
            let ((section, subsection), header_span) = header.clone()?;
            settings.push(Setting { section, subsection, name, value, span: start..parser.offset, header_span });
        } else {
            return None;
        }
    }
    Some(settings)
}

struct Parser<'a> {
    content: &'a [u8],
    offset: usize,
}

impl Parser<'_> {
    fn peek(&self) -> Option<u8> {
        self.content.get(self.offset).copied()
    }

    fn next(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.offset += 1)
    }

    fn take_while(&mut self, predicate: impl Fn(u8) -> bool) -> String {
        let start = self.offset;
        while self.peek().is_some_and(&predicate) {
            self.offset += 1;
        }
        String::from_utf8_lossy(&self.content[start..self.offset]).into_owned()
    }

    /// Parses `[section]`, `[section "subsection"]` or `[section.subsection]`.
    fn parse_header(&mut self) -> Option<(String, Option<String>)> {
        self.offset += 1;
        let mut key = self.take_while(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)).to_lowercase();
        self.take_while(|byte| byte == b' ' || byte == b'\t');
        if self.peek()? == b'"' {
            self.offset += 1;
            let mut subsection = vec![b'.'];
            loop {
                match self.next()? {
                    b'"' => break,
                    b'\n' => return None,
                    b'\\' => subsection.push(self.next()?),
                    byte => subsection.push(byte),
                }
            }
            key += &String::from_utf8_lossy(&subsection);
        }
        if self.next()? != b']' || key.contains('\0') {
            return None;
        }
        Some(match key.split_once('.') {
            Some((section, subsection)) => (section.to_owned(), Some(subsection.to_owned())),
            None => (key, None),
        })
    }

    /// Parses what follows a name, up to the line feed that ends the setting.
    fn parse_value(&mut self) -> Option<String> {
        self.take_while(|byte| b" \t\r".contains(&byte));
        match self.peek() {
            None | Some(b'\n') => return Some("true".into()),
            Some(b'=') => self.offset += 1,
            Some(_) => return None,
        }
        let mut value = Vec::new();
        let mut trimmed_length = 0;
        let mut is_quoted = false;
        while let Some(byte) = self.peek().filter(|&byte| byte != b'\n') {
            self.offset += 1;
            match byte {
                b'"' => is_quoted = !is_quoted,
                b'#' | b';' if !is_quoted => _ = self.take_while(|byte| byte != b'\n'),
                b' ' | b'\t' | b'\r' if !is_quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'\\' => match self.next()? {
                    b'\n' => {}
                    b'\r' if self.next()? == b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    escaped @ (b'\\' | b'"') => value.push(escaped),
                    _ => return None,
                },
                _ => value.push(byte),
            }
            if is_quoted || !b"#;".contains(&byte) {
                trimmed_length = value.len();
            }
        }
        value.truncate(trimmed_length);
        (!is_quoted).then(|| String::from_utf8_lossy_owned(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_pairs(content: &str) -> Vec<(String, String)> {
        let settings = parse_settings(content.as_bytes()).unwrap();
        settings.into_iter().map(|setting| (setting.format_key(), setting.value)).collect()
    }

    #[test]
    fn parses_every_header_and_value_form() {
        let content = "\u{feff}# c\n[Core] FSMonitor = a b ; c\r\n bare\n[a \"B\\\"c\"]\nx = \" q#\"\\\n r\n[d.E]y=\n";
        let expected = [("core.fsmonitor", "a b"), ("core.bare", "true"), ("a.B\"c.x", " q# r"), ("d.e.y", "")];
        assert_eq!(parse_pairs(content), expected.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }

    #[test]
    fn rejects_malformed_content() {
        for content in ["x = 1", "[a", "[a]\nx = \"open\n", "[a]\nx = \\q", "[a]\n1 = 2", "[a \"b\"c]"] {
            assert!(parse_settings(content.as_bytes()).is_none(), "{content:?}");
        }
    }

    #[test]
    fn classifies_settings_that_run_programs() {
        let can_run = |content: &str| parse_settings(content.as_bytes()).unwrap()[0].can_run_program();
        let unsafe_settings = "[core]fsmonitor=x|[core]sshCommand=x|[filter \"f\"]clean=x|[alias]a=!x|[pager]log=x|\
            [alias]a=rebase -x y|[includeIf \"gitdir:/\"]path=x|[submodule \"s\"]update=!x|[credential]helper=x|\
            [protocol \"ext\"]allow=always|[mergetool \"m\"]cmd=x|[gpg \"ssh\"]program=x";
        for content in unsafe_settings.split('|') {
            assert!(can_run(content), "{content}");
        }
        let safe_settings = "[user]name=x|[core]fsmonitor=false|[alias]l=log --oneline|[remote \"o\"]url=x|\
            [submodule \"s\"]update=rebase|[branch \"b\"]merge=x|[credential]helper=|[protocol \"file\"]allow=always";
        for content in safe_settings.split('|') {
            assert!(!can_run(content), "{content}");
        }
    }
}

//! An approximate lexer for shell text, sufficient to recognize a program or a path. It expands nothing. Runs on the
//! calling thread.

use std::iter::Peekable;
use std::str::Chars;

/// Returns the words of each simple command, without quotes, comments and here-documents. A redirection operator is a
/// word.
pub fn split_simple_commands(text: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words) = (Vec::new(), Vec::<String>::new());
    let (mut rest, mut heredoc_delimiters) = (text.chars().peekable(), Vec::<String>::new());
    while let Some(&character) = rest.peek() {
        match character {
            ' ' | '\t' | '\r' => drop(rest.next()),
            '#' => while rest.next_if(|&next| next != '\n').is_some() {},
            '<' | '>' => words.push(std::iter::from_fn(|| rest.next_if(|next| "<>&-".contains(*next))).collect()),
            ';' | '&' | '|' | '(' | ')' | '`' | '\n' => {
                rest.next();
                commands.push(std::mem::take(&mut words));
                if character == '\n' {
                    for delimiter in heredoc_delimiters.drain(..) {
                        skip_heredoc(&mut rest, &delimiter);
                    }
                }
            }
            _ => {
                let word = read_word(&mut rest);
                if words.last().is_some_and(|operator| operator == "<<" || operator == "<<-") {
                    heredoc_delimiters.push(word.clone());
                }
                words.push(word);
            }
        }
    }
    commands.push(words);
    commands.retain(|words| !words.is_empty());
    commands
}

fn skip_heredoc(rest: &mut Peekable<Chars<'_>>, delimiter: &str) {
    while rest.peek().is_some() {
        let line: String = rest.by_ref().take_while(|&next| next != '\n').collect();
        if line.trim() == delimiter {
            return;
        }
    }
}

fn read_word(rest: &mut Peekable<Chars<'_>>) -> String {
    let (mut word, mut quote) = (String::new(), None);
    while let Some(character) = rest.next_if(|next| quote.is_some() || !" \t\r\n;&|()`<>".contains(*next)) {
        match (character, quote) {
            ('\'' | '"', None) => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            ('\\', None | Some('"')) => word.extend(rest.next().filter(|&escaped| escaped != '\n')),
            _ => word.push(character),
        }
    }
    word
}

/// Returns the program's name without its directory, and its arguments. Skips assignments, `exec` and `env`.
pub fn find_program(words: &[String]) -> Option<(&str, &[String])> {
    let find_name_start = |word: &'_ String| word.rfind('/').map_or(0, |slash| slash + 1);
    let start = words
        .iter()
        .position(|word| !word.contains('=') && !matches!(&word[find_name_start(word)..], "exec" | "env"))?;
    Some((&words[start][find_name_start(&words[start])..], &words[start + 1..]))
}

/// Quotes `text` as one literal word.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}

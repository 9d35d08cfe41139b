//! Tests that the generated pages under `docs/` are current. `UPDATE_DOCS=1 cargo test --lib` regenerates them.

use std::fmt::Write;
use std::path::Path;

use clap::{Arg, CommandFactory};
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::Value;

use crate::app::cli::{Cli, ServerArgs};
use crate::protocol::sessions::{PtyInput, PtyStart};
use crate::server::registry::REQUESTS;

/// The part of a page after this line is generated.
const GENERATED_MARKER: &str = "<!-- Generated from here on: UPDATE_DOCS=1 cargo test --lib -->\n";

#[track_caller]
fn assert_page_is_current(page: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page);
    let text = std::fs::read_to_string(&path).unwrap();
    let (manual_part, old) = text.split_once(GENERATED_MARKER).unwrap();
    match std::env::var_os("UPDATE_DOCS") {
        Some(_) => std::fs::write(path, [manual_part, GENERATED_MARKER, generated].concat()).unwrap(),
        None => assert!(old == generated, "docs/{page} is out of date. Run: UPDATE_DOCS=1 cargo test --lib"),
    }
}

fn escape_cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

fn format_type(field: &Value) -> String {
    let choices = field["enum"].as_array().or(field["oneOf"].as_array());
    let choice = |choice: &Value| format!("`{}`", choice.as_str().or(choice["const"].as_str()).unwrap());
    match (choices, field["type"].as_str().or(field["type"][0].as_str())) {
        (Some(choices), _) => choices.iter().map(choice).collect::<Vec<_>>().join(", "),
        (None, Some("array")) => format!("list of {}s", format_type(&field["items"])),
        (None, kind) => kind.unwrap_or("object").into(),
    }
}

#[test]
fn requests_page_is_current() {
    type SchemaFunction = fn(&mut SchemaGenerator) -> Schema;
    let sessions: [(_, SchemaFunction); 2] = [
        ("pty_start", SchemaGenerator::root_schema_for::<PtyStart>),
        ("pty_input", SchemaGenerator::root_schema_for::<PtyInput>),
    ];
    let mut page = String::new();
    for (name, generate_schema) in sessions.into_iter().chain(REQUESTS.iter().map(|row| (row.name, row.schema))) {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        let schema = generate_schema(&mut settings.into_generator()).to_value();
        let summary = schema["description"].as_str().unwrap().replace('\n', " ");
        write!(page, "\n## {name}\n\n{summary}\n\n| field | type | default | meaning |\n| --- | --- | --- | --- |\n")
            .unwrap();
        for (name, field) in schema["properties"].as_object().unwrap() {
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
            let default = match &field["default"] {
                _ if is_required => "required".into(),
                Value::Null => "none".into(),
                value => format!("`{}`", value.to_string().replace("\",\"", "\", \"")),
            };
            let description = escape_cell(field["description"].as_str().unwrap());
            writeln!(page, "| `{name}` | {} | {default} | {description} |", format_type(field)).unwrap();
        }
    }
    assert_page_is_current("requests.md", &page);
}

fn format_option_table<'a>(options: impl Iterator<Item = &'a Arg>) -> String {
    let row = |option: &Arg| {
        let names =
            [option.get_short().map(|short| format!("-{short}")), option.get_long().map(|long| format!("--{long}"))];
        let choices: Vec<_> = option.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        let value = match option.get_value_names().filter(|_| option.get_action().takes_values()) {
            Some(_) if !choices.is_empty() => choices.join("|"),
            names => names.map_or_default(|names| names[0].to_string()),
        };
        let usage = format!("{} {value}", names.into_iter().flatten().collect::<Vec<_>>().join(", "));
        let default = option.get_default_values().iter().map(|value| format!(" [default: {}]", value.display()));
        let description = option.get_help().unwrap().to_string() + &default.collect::<String>();
        format!("| `{}` | {} |\n", escape_cell(usage.trim()), escape_cell(&description))
    };
    match options.map(row).collect::<String>() {
        rows if rows.is_empty() => rows,
        rows => format!("\n| option | meaning |\n| --- | --- |\n{rows}"),
    }
}

#[test]
fn command_line_page_is_current() {
    let (command, server_args) =
        (Cli::command(), <ServerArgs as clap::Args>::augment_args(clap::Command::new("serving")));
    let is_shared = |option: &Arg| server_args.get_arguments().any(|shared| shared.get_id() == option.get_id());
    let mut page = format!("\n## Options of every subcommand\n{}", format_option_table(command.get_arguments()));
    page += &format!("\n## Options of connect, stdio and mcp\n{}", format_option_table(server_args.get_arguments()));
    for subcommand in command.get_subcommands() {
        let options = format_option_table(subcommand.get_arguments().filter(|option| !is_shared(option)));
        write!(page, "\n## {}\n\n{}.\n{options}", subcommand.get_name(), subcommand.get_about().unwrap()).unwrap();
    }
    assert_page_is_current("command-line.md", &page);
}

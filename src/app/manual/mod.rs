//! Generates shell completions and the man page from the command line definition. Runs on the main thread.

#[cfg(test)]
mod pages;

use std::io::{self, Write};

use clap::{CommandFactory, ValueEnum};
use clap_complete::{generate, shells};
use clap_mangen::Man;

use super::cli::Cli;

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Fish,
    Zsh,
}

pub fn write_completions(shell: Shell, output: &mut dyn Write) -> io::Result<()> {
    // The generator panics on a write error, so it writes to a buffer.
    let (mut script, mut command, name) = (Vec::new(), Cli::command(), env!("CARGO_PKG_NAME"));
    match shell {
        Shell::Bash => generate(shells::Bash, &mut command, name, &mut script),
        Shell::Fish => generate(shells::Fish, &mut command, name, &mut script),
        Shell::Zsh => generate(shells::Zsh, &mut command, name, &mut script),
    }
    output.write_all(&script)
}

/// Writes one page with a section per subcommand, so that it can be piped or shipped as a single file.
pub fn write_man_page(output: &mut dyn Write) -> io::Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone());
    page.render_title(output)?;
    page.render_name_section(output)?;
    page.render_synopsis_section(output)?;
    page.render_options_section(output)?;
    for subcommand in command.get_subcommands() {
        let (page, mut text) = (Man::new(subcommand.clone()), Vec::new());
        page.render_synopsis_section(&mut text)?;
        page.render_description_section(&mut text)?;
        page.render_options_section(&mut text)?;
        let subsections = String::from_utf8_lossy(&text).replace("\n.SH ", "\n.SS ");
        writeln!(output, ".SH \"{}\"\n{subsections}", subcommand.get_name().to_uppercase())?;
    }
    Ok(())
}

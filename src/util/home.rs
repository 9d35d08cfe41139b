//! Where the runtime keeps its own files.

use std::path::{Path, PathBuf};

/// The user's directories. Each is `None` for a user without a home.
#[derive(Clone)]
pub struct Home {
    /// `~`
    pub user: Option<PathBuf>,
    /// `~/.kiwi`: logins and the machine id.
    pub dot_kiwi: Option<PathBuf>,
    /// `$KIWI_HOME_DIR`, or else `~/.kiwi`: checkpoints, edit records and temporary files.
    pub kiwi: Option<PathBuf>,
}

impl Home {
    pub fn from_environment() -> Self {
        let user = std::env::home_dir().filter(|path| path.is_absolute());
        let dot_kiwi = user.as_ref().map(|home| home.join(".kiwi"));
        let mut home = Self { user, kiwi: None, dot_kiwi };
        let chosen =
            std::env::var_os("KIWI_HOME_DIR").and_then(|path| std::path::absolute(home.expand(path.as_ref())?).ok());
        home.kiwi = chosen.or(home.dot_kiwi.clone());
        home
    }

    /// Replaces a leading `~`. `None` if there is one, and no home.
    pub fn expand(&self, path: &Path) -> Option<PathBuf> {
        match path.strip_prefix("~") {
            Ok(rest) => Some(self.user.as_ref()?.join(rest)),
            Err(_) => Some(path.to_owned()),
        }
    }
}

//! The upload request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Response;
use crate::util::format::format_count;

/// Upload files to the backend, and get a URL for each. A directory is sent as a zip archive.
#[derive(Deserialize, JsonSchema)]
pub struct ReadFiles {
    /// The files and directories.
    pub paths: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Uploaded {
    pub urls: Vec<String>,
    /// Each error starts with the affected path.
    pub errors: Vec<String>,
}

impl Response for Uploaded {
    fn message(&self) -> String {
        let uploaded = format!("Uploaded {}", format_count(self.urls.len(), "file"));
        match self.errors.first() {
            Some(first) => format!("{uploaded}, with {}. {first}", format_count(self.errors.len(), "error")),
            None => format!("{uploaded}."),
        }
    }

    fn succeeded(&self) -> bool {
        self.errors.is_empty()
    }
}

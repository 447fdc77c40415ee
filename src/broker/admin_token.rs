use crate::access::password::random;
use crate::access::password::rewrite::{NewOwner, rewrite};
use std::fs;
use std::path::Path;

pub const NAME: &str = "admin-token";
const CHARS_MIN: usize = 16;

/// The admin token, or `None` if there is no file yet.
pub fn read(data_dir: &Path) -> Result<Option<String>, String> {
    let path = data_dir.join(NAME);
    if !path.exists() {
        return Ok(None);
    }
    let text =
        fs::read_to_string(&path).map_err(|error| format!("{path:?} cannot be read: {error}"))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.len() < CHARS_MIN || !token.chars().all(|c| c.is_ascii_graphic()) {
        return Err(format!(
            "{path:?} must hold one word of at least {CHARS_MIN} ASCII characters; remove it to have one made"
        ));
    }
    Ok(Some(token.into()))
}

pub fn create(data_dir: &Path) -> Result<String, String> {
    let token = hex::encode(random::<32>()?);
    crate::access::credentials::file::create_folder(data_dir)
        .map_err(|error| format!("{data_dir:?} cannot be created: {error}"))?;
    rewrite(&data_dir.join(NAME), NewOwner::Folder, |_| Ok(format!("{token}\n").into()))?;
    Ok(token)
}

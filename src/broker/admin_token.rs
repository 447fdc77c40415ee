use crate::access::password::random;
use crate::atomic_file::{self, NewOwner};
use crate::bom;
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
    let token = bom::trim(&text);
    if token.len() < CHARS_MIN || !token.chars().all(|c| c.is_ascii_graphic()) {
        return Err(format!(
            "{path:?} must hold one word of at least {CHARS_MIN} ASCII characters; remove it to have one made"
        ));
    }
    Ok(Some(token.into()))
}

pub fn create(data_dir: &Path) -> Result<String, String> {
    let token = hex::encode(random::<32>().map_err(|error| error.to_string())?);
    atomic_file::create_folder(data_dir)
        .map_err(|error| format!("{data_dir:?} cannot be created: {error}"))?;
    atomic_file::write(&data_dir.join(NAME), NewOwner::Folder, format!("{token}\n").as_bytes())
        .map_err(|error| error.to_string())?;
    Ok(token)
}

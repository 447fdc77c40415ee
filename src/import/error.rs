use super::line::ConfFileError;
use super::mosquitto::DatabaseError;
use super::output::OutputError;
use super::paths::PathError;
use super::plan::RefusedError;

/// Why an import failed. It has then written nothing.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error(transparent)]
    ConfFile(#[from] ConfFileError),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error(transparent)]
    Refused(#[from] RefusedError),
    #[error(transparent)]
    Output(#[from] OutputError),
}

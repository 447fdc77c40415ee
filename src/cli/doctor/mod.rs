#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: &crate::Config, _: Arguments) -> Result<std::process::ExitCode, String> {
    Err("not built".into())
}

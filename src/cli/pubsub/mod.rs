#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(_: Command) -> Result<std::process::ExitCode, String> {
    Err("not built".into())
}

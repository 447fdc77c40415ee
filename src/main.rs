fn main() -> std::process::ExitCode {
    batonmq::run_command_line()
}

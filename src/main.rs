//! The `cordon` binary.

fn main() -> std::process::ExitCode {
    cordon_cli::main()
}

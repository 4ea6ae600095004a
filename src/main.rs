fn main() -> std::process::ExitCode {
    bloomgate::cli::main()
}

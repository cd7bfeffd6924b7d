fn main() -> std::process::ExitCode {
    mountscope::cli::main()
}

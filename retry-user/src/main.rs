fn main() -> std::process::ExitCode {
    retryscope::main()
}

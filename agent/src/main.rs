fn main() -> std::process::ExitCode {
    primfleet_agent::main()
}

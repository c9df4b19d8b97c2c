fn main() -> std::process::ExitCode {
    primfleet_coordinator::main()
}

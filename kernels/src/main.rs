use std::process::ExitCode;

fn main() -> ExitCode {
    // Mesa's device-selection layer reorders devices for a desktop, and complains where there is none.
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    primfleet_kernels::cli::main()
}

fn main() -> std::process::ExitCode {
    talosimg::run()
}

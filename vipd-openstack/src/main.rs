fn main() -> std::process::ExitCode {
    vipd_openstack::cli::main()
}

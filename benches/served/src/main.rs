//! The tests' scripted server as a program. It prints its port, and serves until it is stopped.

#[path = "../../../tests/cli/server.rs"]
mod server;

fn main() {
    println!("{}", server::start(0, "").0);
    loop {
        std::thread::park();
    }
}

//! The broker with clients that others wrote, and under the storm script.

mod mosquitto;
mod mqtt_js;
mod paho;
mod storm;

/// A broker with one listener, whose certificate comes from `ca.pem` in its folder. So do those of
/// a client, `ada.pem` and `ada.key`.
fn listening_on(scheme: &str, settings: &str) -> crate::support::Daemon {
    let mut daemon = crate::support::Daemon::prepare();
    daemon.install_identity("ada", &daemon.install_certificate().issue("ada"));
    let listener = format!("\n[[listener]]\nurl = '{scheme}://127.0.0.1:0'");
    daemon.launch(&[crate::support::pki::SERVER_TLS, settings, &listener].concat());
    daemon
}

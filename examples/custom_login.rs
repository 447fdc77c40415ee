//! Devices log in with tokens that the program knows, and each is kept to its own topics.

mod device;

use batonmq::{Authenticator, Broker, Config, Denial, Grant, Login, Permissions, Verdict};
use device::Device;
use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use subtle::ConstantTimeEq;

/// Stands in for a database. `may_block` is true by default, so a query here would stall nobody.
struct Tokens(HashMap<&'static str, &'static str>);

impl Authenticator for Tokens {
    fn authenticate(&self, login: &Login<'_>) -> Verdict {
        let (Some(user), Some(password)) = (login.username, login.password) else {
            return Verdict::Abstain;
        };
        if !self.0.get(user).is_some_and(|token| token.as_bytes().ct_eq(password).into()) {
            return Verdict::Deny(Denial::BadCredentials);
        }
        let mut grant = Grant::for_user(user);
        grant.permissions = Some(Arc::new(Under(format!("devices/{user}/"))));
        Verdict::Allow(grant)
    }
}

/// All topics with this prefix.
struct Under(String);

impl Permissions for Under {
    fn may_publish(&self, topic: &str) -> bool {
        topic.starts_with(&self.0)
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        filter.starts_with(&self.0)
    }

    fn may_receive(&self, topic: &str) -> bool {
        topic.starts_with(&self.0)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let broker = Broker::builder()
        .config(Config::from_toml("storage = 'memory'")?)
        .listen("mqtt://127.0.0.1:0")
        .authenticator(Tokens(HashMap::from([("pump", "k3y")])))
        .start()?;
    let connect = |login| Device::connect(broker.addresses()[0], "pump-1", login);

    assert!(connect(None)?.is_err());
    assert_eq!(connect(Some(["pump", "guess"]))?.err(), Some(0x86));
    println!("no token and a wrong one are refused");

    let mut pump = connect(Some(["pump", "k3y"]))?.map_err(|code| format!("refused: {code}"))?;
    assert!(pump.publish("devices/pump/pressure", "2.4")?);
    assert!(!pump.publish("devices/valve/open", "true")?);
    println!("the pump may publish to its own topics only");
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}

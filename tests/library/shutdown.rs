//! Shutting down: twice, from hooks, and amid other calls.

use super::common::*;
use crate::support::{Publish, TIMEOUT};
use batonmq::{Action, Error, QoS};
use crossbeam_channel::unbounded;
use std::sync::{Arc, Barrier};
use std::thread;

#[test]
fn shutdown_delivers_what_is_owed_and_can_be_repeated() {
    let broker = builder("").start().unwrap();
    let mut reader = client(&broker, "reader");
    reader.subscribe("t", 0);
    let subscription = broker.subscribe("t", QoS::AtMostOnce).unwrap();
    broker.publish(&message("t", "last", QoS::AtMostOnce)).unwrap();
    let stats = broker.shutdown().unwrap();
    assert_eq!(reader.receive().text(), "last");
    assert_eq!(reader.await_close(), Some(0x8b));
    assert_eq!(subscription.collect::<Vec<_>>(), [message("t", "last", QoS::AtMostOnce)]);
    assert_eq!(broker.shutdown().unwrap(), stats);
}

#[test]
fn calls_after_shutdown_say_that_it_has_stopped() {
    let broker = builder("").start().unwrap();
    let mut subscription = broker.subscribe("t", QoS::AtMostOnce).unwrap();
    broker.shutdown().unwrap();
    in_time(move || {
        assert!(matches!(broker.publish(&message("t", "", QoS::AtMostOnce)), Err(Error::Stopped)));
        assert!(matches!(broker.subscribe("t", QoS::AtMostOnce), Err(Error::Stopped)));
        assert!(matches!(broker.disconnect("a"), Err(Error::Stopped)));
        assert!(matches!(subscription.receive_timeout(TIMEOUT), Err(Error::Stopped)));
    });
}

#[test]
fn calls_that_race_a_shutdown_succeed_or_say_that_it_has_stopped() {
    let broker = Arc::new(builder("[shutdown]\ndrain_timeout = '1h'").start().unwrap());
    let (called, calls) = unbounded();
    let callers = [0, 1, 2, 3].map(|kind| {
        let broker = broker.clone();
        let called = called.clone();
        thread::spawn(move || {
            loop {
                let result = match kind {
                    0 => broker.publish(&message("t", "", QoS::AtMostOnce)),
                    1 => broker.publish(&message("t", "", QoS::ExactlyOnce)),
                    2 => broker.subscribe("t", QoS::AtLeastOnce).map(drop),
                    _ => broker.disconnect("a").map(drop),
                };
                match result {
                    Ok(()) => {
                        let _ = called.send(());
                    }
                    Err(error) => return error,
                }
            }
        })
    });
    for _ in 0..200 {
        take(&calls);
    }
    in_time(move || broker.shutdown()).unwrap();
    for error in in_time(move || callers.map(|caller| caller.join().unwrap())) {
        assert!(matches!(error, Error::Stopped), "{error}");
    }
}

#[test]
fn two_observers_can_shut_down_at_once_and_are_still_told_all() {
    let own = BrokerSlot::default();
    let both = Arc::new(Barrier::new(2));
    let (record, lines) = unbounded();
    let observer = || {
        let own = own.clone();
        let both = both.clone();
        let record = record.clone();
        Lines(move |line: String, _: u64| {
            if line == "a connected" {
                both.wait();
                own.broker().shutdown().unwrap();
            } else {
                record.send(line).unwrap();
            }
        })
    };
    let broker = own.start(builder("").observer(observer()).observer(observer()));
    assert_eq!(client(&broker, "a").await_close(), Some(0x8b));
    in_time(move || broker.shutdown()).unwrap();
    assert_eq!(lines.try_iter().collect::<Vec<_>>(), ["a lost server_shutting_down"; 2]);
}

#[test]
fn a_blocking_interceptor_can_shut_down() {
    let own = BrokerSlot::default();
    let (record, results) = unbounded();
    let hook = own.clone();
    let broker = own.start(builder("").interceptor(interceptor(true, move |_, _| {
        record.send(hook.broker().shutdown()).unwrap();
        Action::Pass
    })));
    let mut operator = client(&broker, "operator");
    operator.send(Publish::new("stop", "", 0).encode(5));
    assert_eq!(operator.await_close(), Some(0x8b));
    take(&results).unwrap();
}

#[test]
fn a_hook_on_a_reactor_gets_errors_where_it_would_deadlock() {
    let own = BrokerSlot::default();
    let (record, results) = unbounded();
    let hook = own.clone();
    let broker = own.start(builder("").interceptor(interceptor(false, move |_, message| {
        let broker = hook.broker();
        let _ = record.send([
            broker.publish(message),
            broker.subscribe("t", QoS::AtMostOnce).map(drop),
            broker.disconnect("a").map(drop),
            broker.shutdown().map(drop),
        ]);
        Action::Pass
    })));
    client(&broker, "a").publish(Publish::new("t", "", 1));
    assert!(take(&results).iter().all(|result| matches!(result, Err(Error::OnReactor))));
}

#[test]
fn a_hook_can_drop_the_last_reference_to_its_broker() {
    for may_block in [false, true] {
        let (give, given) = unbounded();
        let (observer, lines) = recorder();
        let dropper = interceptor(may_block, move |_, _| {
            drop(given.try_recv());
            Action::Pass
        });
        let broker = builder("").interceptor(dropper).observer(observer).start().unwrap();
        let mut last = client(&broker, "a");
        give.send(broker).unwrap();
        last.send(Publish::new("t", "", 0).encode(5));
        assert_eq!(last.await_close(), Some(0x8b));
        drop(last);
        let all = in_time(move || lines.iter().collect::<Vec<_>>());
        assert!(all.contains(&"a lost server_shutting_down".into()), "{all:?}");
    }
}

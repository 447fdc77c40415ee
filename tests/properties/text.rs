//! The scans that take eight bytes at a time, against the list in MQTT 5.0, 1.5.4.

use batonmq::internals::{TopicName, first_disallowed};
use proptest::prelude::*;

fn is_listed(character: char) -> bool {
    let number = u32::from(character);
    matches!(number, 0..=0x1f | 0x7f..=0x9f | 0xfdd0..=0xfdef) || number % 0x1_0000 >= 0xfffe
}

#[test]
fn every_character_is_judged_as_the_standard_lists_it() {
    for character in '\0'..=char::MAX {
        let text = format!("sensors/{character}");
        assert_eq!(first_disallowed(text.as_bytes()), Some(character).filter(|&c| is_listed(c)));
    }
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn any_byte_in_any_place_of_a_topic_is_noticed(plain in "[,-~]{1,26}") {
        for (at, byte) in (0..plain.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
            let mut bytes = plain.clone().into_bytes();
            bytes[at] = byte;
            let is_valid = byte.is_ascii() && !b"\0+#".contains(&byte);
            let found = TopicName::scan(&bytes).ok().map(|(_, is_disallowed)| is_disallowed);
            assert_eq!(found, is_valid.then(|| is_listed(byte.into())), "{bytes:?}");
        }
    }
}

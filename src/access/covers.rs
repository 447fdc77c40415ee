/// Returns whether the filter `rule` matches every topic that `filter` matches.
pub fn covers(rule: &str, filter: &str) -> bool {
    if filter.starts_with('$') && rule.starts_with(['+', '#']) {
        return false; // [MQTT-4.7.2-1]
    }
    let mut levels = filter.split('/');
    for allowed in rule.split('/') {
        match (allowed, levels.next()) {
            ("#", _) => return true,
            (_, None | Some("#")) => return false,
            (_, Some(level)) if allowed == "+" || allowed == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

//! What a key's name says about its value.

/// `accessKeyID` and `access_key_id` both give access, key, id.
fn words(key: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut after_lower = false;
    for c in key.chars() {
        if !c.is_alphabetic() || (c.is_uppercase() && after_lower) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| c.is_alphabetic()) {
            word.extend(c.to_lowercase());
        }
        after_lower = c.is_lowercase();
    }
    words.retain(|word| !word.is_empty());
    words
}

pub fn is_sensitive(key: &str) -> bool {
    const PARTS: [&str; 8] = [
        "passw",
        "passphrase",
        "secret",
        "token",
        "credential",
        "accesskey",
        "signature",
        "authorization",
    ];
    const WORDS: [&str; 11] =
        ["pass", "pwd", "pw", "auth", "sig", "sas", "psk", "cookie", "cred", "creds", "pin"];
    words(key).iter().any(|word| {
        WORDS.contains(&word.as_str())
            || word.ends_with("key")
            || word.ends_with("keys")
            || PARTS.iter().any(|part| word.contains(part))
    })
}

/// A path to a file of secrets is no secret, and is what one needs to see when the file is missing.
pub fn is_secret(key: &str, value: &str) -> bool {
    const FILES: [&str; 5] = ["file", "path", "dir", "credentials", "cred"];
    let names_file = || {
        let key = key.to_ascii_lowercase();
        value.starts_with('/') && FILES.iter().any(|ending| key.ends_with(ending))
    };
    is_sensitive(key) && !names_file()
}

/// Keys of contexts and mount options that say where a volume is, or how to mount it.
pub fn is_descriptive(key: &str) -> bool {
    const LAST_WORDS: &str = "addr address bucket cache cluster clientaddr compress context data \
        defcontext dev device devicepath dir disk domain endpoint errors export fscontext fstype \
        host id identity image iqn link logdev lun mode monitors name namespace nqn path pool port \
        portal portals proto protocol region rootcontext sec serial server share size source subdir \
        subvol target type uid url uuid vers version vol volume wwid wwn zone";
    words(key).last().is_some_and(|last| LAST_WORDS.split_whitespace().any(|word| word == last))
}

/// Whether a value could be a credential, whatever its key. Sentences, paths, hosts, quantities and
/// short names are not: they are what a plugin's errors are made of.
pub fn is_opaque(value: &str) -> bool {
    const LONGEST_NAME: usize = 20;
    const LONGEST_WORD: usize = 10;
    let only = |others: &str| value.chars().all(|c| c.is_ascii_lowercase() || others.contains(c));
    let is_name = value.len() <= LONGEST_NAME
        && only("-_")
        && value.split(['-', '_']).all(|word| word.len() <= LONGEST_WORD);
    let is_quantity = value.len() <= 12 && {
        let unit = value.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        unit.len() <= 3 && unit.len() < value.len()
    };
    let is_host = value.contains(['.', '/']) && only("0123456789.-:/");
    let folder =
        value.strip_prefix('/').and_then(|path| path.trim_start_matches('/').split('/').next());
    let is_path = folder.is_some_and(|first| !first.contains(char::is_uppercase))
        || (value.contains(":/") && !value.contains(['@', '?']));
    let is_plain = is_name || is_quantity || is_host || value.contains(char::is_whitespace);
    value.len() >= 6
        && !is_path
        && (!is_plain || (is_name && value.contains(['-', '_']) && is_sensitive(value)))
}

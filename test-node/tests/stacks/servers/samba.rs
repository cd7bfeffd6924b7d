//! An SMB server. It is slow to start under emulation, so it stays.

use std::fs::{self, File, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::sync::OnceLock;

use anyhow::Result;
use test_node::node::Node;
use test_node::process::{self, Process};

use crate::{host, remedy};

pub const ADDRESS: &str = "127.0.0.2";
pub const SHARE: &str = "files";
pub const USER: &str = "shop";
pub const PASSWORD: &str = "t7wq0zrk52hd";

const STATE: &str = "/run/samba";

pub fn start(node: &Node) -> Result<()> {
    static SMBD: OnceLock<Process> = OnceLock::new();
    if SMBD.get().is_some() {
        return Ok(());
    }
    let folder = format!("{STATE}/{SHARE}");
    fs::create_dir_all(&folder)?;
    fs::create_dir_all("/var/log/samba")?;
    fs::set_permissions(&folder, Permissions::from_mode(0o777))?;
    remedy::fill(&folder)?;
    let config = format!(
        "[global]\n\
         interfaces = {ADDRESS}/8\nbind interfaces only = yes\nsmb ports = 445\n\
         load printers = no\ndisable spoolss = yes\nhost msdfs = no\n\
         private dir = {STATE}\nstate directory = {STATE}\ncache directory = {STATE}\n\
         [{SHARE}]\npath = {folder}\nread only = no\n"
    );
    host::write("/etc/samba/smb.conf", &config)?;
    let answers = format!("{STATE}/answers");
    host::write(&answers, &format!("{PASSWORD}\n{PASSWORD}\n"))?;
    process::run(host::command(&format!("smbpasswd -s -a {USER}")).stdin(File::open(answers)?))?;
    let mut smbd = node.spawn("smbd", &mut host::command("smbd --foreground --debug-stdout"))?;
    smbd.await_ready("smbd", || TcpStream::connect((ADDRESS, 445)).is_ok())?;
    SMBD.get_or_init(|| smbd);
    Ok(())
}

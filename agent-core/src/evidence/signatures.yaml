# The error texts that the agent knows: those of standard libraries, the kernel, storage tools and
# the clouds' APIs. None is one driver's own. `docs/events.md` has the format.
#
# A named group in a pattern is what the line is about. Each alternative needs an example
# in `examples.txt`, as its source prints it. `n.t` is "not" or "n't".

# The C library's words for an errno, which Go, Python and most tools repeat.
- sign: no_such_file
  source: strerror(3), util-linux
  pattern: no such file or directory|does not exist|no such device or address|not a block device
- sign: no_such_source
  source: util-linux
  pattern: special device .+ does not exist
- sign: busy
  source: strerror(3), util-linux, e2fsprogs, xfsprogs, cryptsetup, OpenZFS
  pattern: resource busy|is (apparently |still )?in use|(target|device|dataset) is busy|is mounted; will not|^/dev/\S+ is mounted\.$|contains a mounted (and writable )?filesystem
- sign: busy
  source: multipath-tools, LVM, DRBD
  pattern: 'map (or partition )?in use|logical volume \S+ (in use|contains a filesystem in use|is used by)|device is held open'
- sign: read_only
  source: strerror(3), util-linux, ext4
  pattern: read-only file system|write-protected|write access unavailable
- sign: no_space
  source: strerror(3)
  pattern: no space left on device|disk quota exceeded
- sign: io_error
  source: strerror(3), the kernel's block layer
  pattern: input/output error|i/o error|error, dev \S+ sector
  # A healthy disk refuses a discard in the same form, and a reserved one refuses everything.
  unless: &refused not supported error|\((discard|write_zeroes)\)|reservation conflict|critical nexus
- sign: denied
  source: strerror(3), nfs-utils
  pattern: permission denied|access denied
- sign: not_permitted
  source: strerror(3), util-linux
  pattern: operation not permitted|must be superuser|only root can|are you root
- sign: dead_mount
  source: strerror(3)
  pattern: transport endpoint is not connected|socket not connected|stale (nfs )?file handle
- sign: dead_file
  source: strerror(3), as Go, coreutils and Python give it with a path
  pattern: '\b(l?stat|statx|statfs|open|access|mkdir|chmod|l?chown|readdirent|directory) \W{0,3}(?<path>/[\w./~@+=-]+)\W{0,3}: (transport endpoint is not connected|socket not connected|stale (nfs )?file handle)|\[errno (107|116)\] [a-z ]+: \W{1,2}(?<file>/[\w./~@+=-]+)'
# FUSE answers so after a handshake that failed, and to a request that was under way when its daemon went.
- sign: dead_mount
  source: the kernel's FUSE client
  pattern: '\b(l?stat|statx|statfs|open|access|mkdir|chmod|l?chown|readdirent) \W?/\S+: (connection refused|software caused connection abort)'
  unless: \.sock\b
- sign: not_empty
  source: strerror(3)
  pattern: directory not empty
- sign: exists
  source: strerror(3)
  pattern: ': file exists|\[errno 17\]|\beexist\b'
- sign: unreachable
  source: strerror(3) and gai_strerror(3), of glibc and musl
  pattern: 'connection (refused|timed out)|(?-i:: Operation timed out)|no route to host|host is (down|unreachable)|network (is )?unreachable|name or service not known|name does not resolve|failure in name resolution'
  unless: 'dial unix|\.sock\b|\b(l?stat|statx|statfs|open|access|mkdir|chmod|l?chown|readdirent) \W?/\S+: connection refused'

# Go, Python, Node.js, curl and shells.
- sign: unreachable
  source: Go's net package
  pattern: 'lookup (?<host>[\w.-]+)( on \S+)?: (no such host|server misbehaving|i/o timeout|read udp)|(dial|read|write) (tcp|udp)[46]? (\S+->)?(?<address>\S+): (connect: |i/o timeout|read: connection timed out)'
- sign: unreachable
  source: Go's net/http package
  pattern: '"?https?://(?<host>[\w.:\[\]-]+)[^ ]*: (context deadline exceeded|net/http: (tls handshake timeout|request canceled)|(net/http|http2): timeout awaiting)'
- sign: unreachable
  source: Node.js, urllib3, curl
  pattern: '(connect (econnrefused|etimedout|ehostunreach|enetunreach)|getaddrinfo (enotfound|eai_again)) (?<address>[\w.:-]+)|connectionpool\(host=.(?<host>[\w.-]+).*max retries|could(n.t| not) (resolve host|connect to server)|no such host|i/o timeout'
  unless: dial unix|\.sock\b
- sign: untrusted
  source: Go's crypto/x509 and crypto/tls, OpenSSL
  pattern: 'x509: (certificate|cannot validate)|certificate[ _]verify[ _]failed|self.signed certificate|http response to https client|does not look like a tls handshake'
- sign: service_down
  source: Go's net package, Node.js
  pattern: 'dial unix (?<socket>\S+): (connect: (connection refused|no such file)|i/o timeout)|connect (econnrefused|enoent) (?<path>/\S+)'
- sign: no_such_program
  source: Go's os/exec package
  pattern: '(exec: \\?"(?<program>[^" \\]+)\\?": )?executable file not found|fork/exec (\S*/)?(?<file>[^ /]+): no such file'
- sign: no_such_program
  source: bash, dash, coreutils, util-linux, Node.js
  pattern: '(?<bash>[^ :]+): command not found|: (?<dash>[^ :]+): not found$|(failed to (execute|run command)|can.t execute) \W*(?<wrapped>[\w./-]+)\W*: no such file|spawn (?<node>\S+) enoent'
  unless: rpc error.*not found$
- sign: bad_parameter
  source: Go's strconv package
  pattern: 'strconv\.\w+: parsing'
  with: param|\b(lun|port|timeout)\b
- sign: bad_parameter
  source: Go's encoding, time and net/url packages
  pattern: 'illegal base64 data|time: (invalid|unknown unit|missing unit)|missing protocol scheme|unsupported protocol scheme|missing port in address|yaml: (line \d|unmarshal errors)'

# gRPC, HTTP, and the APIs of Kubernetes and the clouds.
- sign: bad_parameter
  source: AWS, Azure
  pattern: '\b(InvalidParameter\w*|MissingParameter|ValidationException|InvalidBucketName|MissingRegion)\b'
# Plugins give InvalidArgument for a volume that is not ready too, so the words must agree.
# The text of EINVAL from a syscall has such words, but says nothing of the request's parameters.
- sign: bad_parameter
  source: gRPC's status codes
  pattern: code = invalidargument
  with: &faulty_value '\b(missing|empty|required|unknown|unsupported|malformed|must|cannot be|not (provided|specified|supplied|set|supported|valid|allowed)|(failed|unable) to parse|invalid (\w+ )?(value|format|option|argument|name|size|type|mode|id|handle|path|url|endpoint)|is invalid)\b'
  unless: '(/[^\s:]+|\b(connect|ioctl|write|read|open|mount)( failed)?)\W?: invalid argument|(errno|os error) 22\b'
- sign: faulty_value
  source: the terms of input validation
  pattern: *faulty_value
  unless: 'wrong fs type|not supported error|(/[^\s:]+|\b(connect|ioctl|write|read|open|mount)( failed)?)\W?: invalid argument|(errno|os error) 22\b'
- sign: bad_parameter
  source: Kubernetes' API errors
  pattern: '\b(secrets?|configmaps?|secretproviderclass\S*) \\?"[^"]*" not found|couldn.t find key \S+ in secret'
- sign: bad_parameter
  source: CSI's terms for the parts of a request
  pattern: \b(missing|empty|invalid|unknown|unsupported|malformed|required|not (provided|found in)|must be provided)\b
  with: \b(parameters?|fields?|attributes?|volume ?_?(context|handle|id)|publish ?_?context|(in|from) (the )?secrets?|secrets? (is|key))\b
  unless: 'unknown parameter .\w|invalid data parameter|\b(response|reply|answer)\b|(/[^\s:]+|\b(connect|ioctl|write|read|open|mount)( failed)?)\W?: invalid argument|(errno|os error) 22\b'
- sign: bad_parameter
  source: CSI's terms for the parts of a request
  pattern: \b(error|fail(ed)? to|unable to|could not) pars(e|ing) (the )?(volume ?_?(id|handle|context)|publish ?_?context|parameters?)\b
- sign: unauthorized
  source: Redis, MySQL
  pattern: \bwrongpass\b|noauth authentication|access denied for user
- sign: unauthorized
  source: gRPC's status codes, HTTP
  pattern: code = (permissiondenied|unauthenticated)|(status|code|error|http|response)\W{0,4}40[13]\b|\b403\W+forbidden|\bunauthorized\b
  unless: quota|rate ?limit
- sign: unauthorized
  source: AWS, and stores with S3's API
  pattern: \b(AccessDenied\w*|InvalidAccessKeyId|SignatureDoesNotMatch|UnauthorizedOperation|AuthFailure|ExpiredToken\w*|InvalidClientTokenId|InvalidIdentityToken|UnrecognizedClient\w*|NoCredentialProviders)\b|not authorized to perform|signature we calculated does not match|access key id you provided|(failed to (retrieve|refresh cached)|unable to locate|no signing) credentials
- sign: unauthorized
  source: HTTP's name for 403, as clients of object stores give it
  pattern: ': forbidden\b'
  with: \bbucket\b
  unless: quota|rate ?limit
- sign: unauthorized
  source: Azure, Google Cloud, OAuth 2.0, Kubernetes
  pattern: \b(AADSTS\d+|Authorization(Failed|Failure|PermissionMismatch)|AuthenticationFailed|invalid_(grant|client)|PERMISSION_DENIED)\b|could not find default credentials|does not have \S+ access|is forbidden. user
- sign: unauthorized
  source: SMB, open-iscsi, NVMe over Fabrics, Ceph, OpenSSH, s3fs
  pattern: 'status_(logon_failure|access_denied|account_|password_)|authorization failure|authentication failed|(failed|unable) to authenticate|is not allowed, hostnqn|auth method \S+ error|auth protocol \S+ \w+ failed|rados: ret=-(1|13),|invalid credentials|required key not available|key (was rejected|has expired)'
- sign: backend_failure
  source: HTTP
  pattern: (status|code|error|http|response)\W{0,4}(50[0-47]|429)\b|\b(internal server error|bad gateway|service unavailable|gateway time-?out|too many requests|insufficient storage)\b
- sign: backend_failure
  source: AWS, Azure, Google Cloud
  pattern: \b(Throttl\w+|RequestLimitExceeded|SlowDown|TooManyRequests\w*|ServiceUnavailable|ServerBusy|InternalServerError|backendError|(user)?rateLimitExceeded)\b|\brate (limit )?exceeded
- sign: used_up
  source: the clouds, LVM, OpenZFS, Ceph
  pattern: quota.?exceeded|exceeded quota|quota \S+ exceeded|\b(VolumeLimitExceeded|InsufficientVolumeCapacity|ShareSizeLimitReached)\b|insufficient (free space|suitable allocatable)|free space in thin pool|\bout of space|pool (\S+ )?is full|greater than available space
  unless: disk quota exceeded
- sign: no_such_share
  source: AWS, Azure, Google Cloud, s3fs, SMB, nfs-utils
  pattern: '\b(NoSuchBucket|ContainerNotFound|ShareNotFound|FileSystemNotFound|AccessPointNotFound)\b|bad_network_name|bucket( or)?( \S+)? (not found|does(n.t| not) exist)|reason given by server: no such file'
# "Failed to find volume" is left out: drivers say it of any failed lookup, a timeout too.
- sign: no_such_volume
  source: the terms of storage backends, Ceph, OpenZFS, LVM
  pattern: '\b(image|(sub)?volume( group)?|pool|dataset)( (with )?id)?( \S+|\[\S+\])? (is )?(not found|does(n.t| not) exist)|\bno such (volume|pool)|to find (logical volume|lv:)|volumes?\.\S+ \\?"[^"]+" not found|\bInvalidVolume\.NotFound|error opening (image|pool) .*no such file'
  unless: 'volume (path|device|mount\w*|id|capabilit\w+|context|attributes|attachment|snapshot|handle|name|info|data|metadata|stats?|secret|key) (is )?(not|does)|\bdevice\b.* volume|found at '

# Reaching a device.
- sign: no_such_disk
  source: the terms of SCSI and udev
  pattern: not (be )?found|not (present|attached)|does(n.t| not) exist|(n.t|to) (find|locate|discover|detect)|no (such|matching) |no (\w+ )?(device|disk)s?\b|wait(ing)? for|get(ting)? (the )?device ?(path|name)
  with: device|disk|\blun\b|\bwwn\b|/dev/
  # A shell hands on a pattern that matches nothing, and plugins list devices that way to clean up.
  unless: /dev/\S*[*?]
- sign: no_multipath_map
  source: the terms of multipath-tools
  pattern: multipath|mpath
  with: not (found|ready)|(n.t|to) (find|get|discover)|no multipath|wait(ing)? for|no such file|does not exist
  unless: multipathd|executable file|command not found|multipath\.conf
- sign: service_down
  source: open-iscsi, multipath-tools, nfs-utils, systemd
  pattern: '(?<service>iscsid|multipathd|rpc\.statd|glusterd|lvmlockd)( service| process)? (is )?not running|(connect|communicate) to (?<daemon>iscsid|iscsi daemon|multipathd)\b|failed to start (?<unit>iscsid|multipathd)\.service|to find (?<wrapped>iscsid) pid'
# A script that enters a daemon's namespaces has found no process id to put in the path.
- sign: service_down
  source: util-linux
  pattern: 'nsenter: cannot open \S*/proc//ns/'
- sign: login_failed
  source: the terms of iSCSI and NVMe over Fabrics
  pattern: (failed to|unable to|n.t) (log ?in|connect)|login failed
  with: \b[in]qn\.\d{4}-
- sign: login_failed
  source: the kernel's NVMe over Fabrics host
  pattern: write (to )?/dev/nvme-fabrics
- sign: no_such_interface
  source: open-iscsi
  pattern: could not read iface|invalid iface name
- sign: bad_record
  source: open-iscsi
  pattern: 'config file (/\S*iscsi\S* invalid|line \d+ (too long|does not have|contains unknown))|unknown parameter name (node|iface)\.'
- sign: no_such_module
  source: kmod, open-iscsi
  pattern: module (?<missing>[\w-]+) not found|could not insert '(?<refused>[\w-]+)|could not insert module (?<transport>\w+)|(?<named>[\w-]+) (kernel )?module (is )?not loaded
- sign: no_such_module
  source: nvme-cli, libfuse, open-iscsi, device-mapper, rbd-nbd, OpenZFS
  pattern: '/dev/(?<control>nvme-fabrics|fuse)\W+no such (file|device)|/dev/(?<node>zfs) and \S+ are required|failed to scan topology: no such file|(?<fuse>fuse):? device not found|(?<iscsi>iscsi) driver (\w+ is not loaded|not found)|(?<target>crypt|thin-pool|multipath|snapshot): (unknown target type|required device-mapper target)|dm (?<paths>multipath) kernel driver not loaded|is (?<mapper>dm_mod) kernel module loaded|failed to load (?<ceph>\w+) kernel module|no handler found for transport (?<transport>\w+)|(?<zfs>zfs) modules (are not|cannot be auto).loaded'
  # A write has found the device, and it is the remote port that is missing.
  unless: write (to )?/dev/nvme-fabrics
- sign: unreachable
  source: open-iscsi, NVMe over Fabrics, Ceph, nfs-utils, cifs-utils, GlusterFS, Lustre
  pattern: 'cannot make connection to (?<portal>[\w.:-]+):|connect to (?<target>[\w.:-]+) (failed|timed out)|failed to connect socket: -(101|110|111|113)|no mds (server|.metadata server.) is up|failed to resolve server (?<nfs>[\w.-]+)|could not resolve address for (?<smb>[\w.-]+)|(failed to resolve (host )?\W{0,2}|resolution failed on host )(?<name>[\w-]+(\.[\w-]+)+)|mount error\(115\)|is the mgs running|error connecting to socket|unable to find suitable address|not responding'
- sign: key_rejected
  source: cryptsetup
  pattern: no key available with this passphrase|nothing to read on input|failed to open key file|error reading passphrase
- sign: already_done
  source: util-linux, cryptsetup, nvme-cli, open-iscsi, LVM, OpenZFS, libfuse
  pattern: already (mounted|connected|staged|published|present)|(device|volume) \S+ already exists|dataset already exists|session exists|operation already in progress|mountpoint is not empty
  unless: or mount point busy|check if
- sign: not_mounted
  source: util-linux, libfuse
  pattern: not mounted|not a mount ?point|no mount point specified|not found in /etc/mtab
- sign: already_gone
  source: open-iscsi, cryptsetup, Ceph
  pattern: no matching sessions found|device \S+ is not active|not a mapped image
- sign: inactive
  source: LVM
  pattern: (logical volume|\blv)( \S+)? (is )?not active|lv status +not available
- sign: locked_elsewhere
  source: Ceph, SCSI, ext4's multiple mount protection, DRBD
  pattern: has watchers|reservation conflict|critical nexus error|image \S+ is still being used|failed to request exclusive lock|failed to acquire lock. -(30|110)|already active on another node|mmp. device currently active|multiple primaries not allowed|peer may not become primary|/dev/drbd.*wrong medium type|wrong medium type.*/dev/drbd
# Plugins say the same of their own locks, which other calls hold.
- sign: locked_elsewhere
  source: the terms of clustered storage
  pattern: (held by|(attached|published) (to|on)) (another|(a )?different) (node|client)\b
- sign: block_io_error
  source: the kernel's block layer
  pattern: error, dev \S+ sector
  unless: *refused

# Filesystems and their tools.
- sign: too_small
  source: xfsprogs, e2fsprogs, btrfs-progs
  pattern: too small|must be larger than|not enough space to build
- sign: truncated
  source: ext4, XFS, btrfs, e2fsprogs
  pattern: exceeds size of device|last sector read failed|total_bytes should be at most|physical size of the device is
- sign: other_format
  source: mount-utils, and drivers that make its check themselves
  pattern: current format is|it already contains|already formatted (to|with different)
# An unsupported "fstype" is the one that was asked for, and not the one that was found.
- sign: other_format
  source: the terms of input validation, with a type that blkid prints
  pattern: 'unsupported (\w+ ){0,2}format\W+(?<found>ext[234]|xfs|btrfs|lvm2_member)\b'
- sign: corrupt
  source: strerror(3), e2fsprogs, ext4, XFS
  pattern: structure needs cleaning|unexpected inconsistency|corruption detected|metadata crc error|run (xfs_repair|e2fsck)|group descriptors corrupted|inode unallocated|get root inode failed|errors in the filesystem, so online resiz
  unless: is being modified|run e2fsck -f on|re-run xfs_repair
- sign: corrupt
  source: btrfs
  pattern: '^btrfs.*(corrupt (leaf|node)|(checksum|transid) verify failed|bad tree block|bad fsid|tree (first key|level) mismatch)'
- sign: no_such_filesystem
  source: util-linux, cifs-utils, Lustre
  pattern: unknown filesystem type|filesystem not supported by the system|are the lustre modules loaded
- sign: bad_option
  source: the kernel's filesystems
  pattern: (unknown (parameter|(mount )?option)|(bad|unexpected) value for|unrecognized mount option)(\(s\))?(\W+(o )?(?<option>\w[\w.-]*))?|incorrect mount option
  # open-iscsi's database, and modprobe
  unless: unknown parameter name |unknown symbol in module
- sign: bad_option
  source: nfs-utils, cifs-utils
  pattern: parsing error on .(?<nfs>\w+)|bad option:? (?<smb>\w+)=|invalid value for .(?<value>\w+)=. option|unknown (?<dialect>vers)= option|requested nfs version or transport protocol is not supported|dialect not supported by server
- sign: mount_call_failed
  source: nfs-utils
  pattern: '^mount\.nfs4?: mount system call failed'
- sign: unknown_features
  source: ext4, XFS, btrfs, e2fsprogs, Ceph
  pattern: unsupported (optional features|feature\(s\))|unknown (incompatible (log )?|read-only compatible |incompat |compat_ro )features|feature set mismatch|image uses unsupported features
# Here it is the filesystem that is too old.
- sign: unknown_features
  source: XFS
  pattern: deprecated (?<retired>v4|ascii) .* not supported by kernel
- sign: duplicate_uuid
  source: XFS
  pattern: duplicate uuid
- sign: had_filesystem
  source: e2fsprogs, xfsprogs
  pattern: contains a \S+ file system|appears to contain an existing filesystem

# What the kernel logs of volumes that are mounted.
- sign: aborted
  source: ext4, jbd2, XFS, btrfs
  pattern: '^ext4-fs \((?<ext>[\w-]+)\): (remounting filesystem read-only|shut down requested)|^aborting journal on device (?<journal>[\w-]+)-\d+\.|^ext4-fs error \(device (?<late>[\w-]+)\).*(aborted journal|journal has aborted)|^xfs \((?<xfs>[\w-]+)\): .*(shutting down filesystem|has been shut down)|^btrfs \w+ \(device (?<btrfs>[\w-]+).*(forced readonly|emergency shutdown)'
- sign: transfer_failed
  source: the kernel's block layer, ext4, XFS, btrfs, device-mapper's thin provisioning
  pattern: 'error, dev (?<disk>[\w-]+), sector|^buffer i/o error on dev(ice)? (?<buffer>[\w-]+)|^ext4-fs (warning )?\((device )?(?<ext>[\w-]+)\).*i/o error|^ext4-fs (error|warning) \(device (?<unread>[\w-]+)\).*((cannot|unable to) read|reading directory lblock|error -5 reading|read (failure|error)|io failure)|^xfs \((?<xfs>[\w-]+)\): (metadata|log) i/o error|^(?<iomap>[\w-]+): writeback error|^btrfs\W+\w+ \(device (?<btrfs>[\w-]+).*( errs: wr|io (error|failure)|-eio\b|error -5\b)|^device-mapper: thin: (?<pool>\d+:\d+): switching pool to fail'
  unless: 'not supported|\((discard|write_zeroes)\)|errs: wr 0, rd 0, flush 0|^btrfs info.* errs: |error (74|117)$|xfs_fs_goingdown'
- sign: damaged
  source: ext4, XFS, btrfs
  pattern: '^ext4-fs error \(device (?<ext>[\w-]+)\)|^xfs \((?<xfs>[\w-]+)\): (corruption|metadata (crc error|corruption))|^btrfs\W+\w+ \(device (?<btrfs>[\w-]+).*(csum failed|checksum error|corrupt (leaf|node)|(checksum|transid) verify failed|bad tree block|bad fsid|tree (first key|level) mismatch|errno=-117)'
  unless: (cannot|unable to) read|reading directory lblock|error -5 reading|read (failure|error)|io failure|error 28$|out of memory$|aborted journal|journal has aborted|abort forced
- sign: mounted_afresh
  source: ext4, XFS, btrfs
  pattern: '^ext4-fs \((?<ext>[\w-]+)\): (mounted|unmounting) filesystem|^xfs \((?<xfs>[\w-]+)\): (mounting v\d|unmounting) filesystem|^btrfs info \(device (?<btrfs>[\w-]+)[^)]*\): (first mount|last unmount|using \S+ (\S+ )?checksum|has skinny extents)'
- sign: resized
  source: ext4, btrfs
  pattern: '^ext4-fs \((?<ext>[\w-]+)\): resized filesystem|^btrfs info \(device (?<btrfs>[\w-]+)\): resize device'
- sign: pool_full
  source: device-mapper's thin provisioning, the kernel's block layer
  pattern: '^device-mapper: thin: (?<pool>\d+:\d+): switching pool to (out-of-data-space|read-only)|space allocation error, dev (?<disk>[\w-]+)'
- sign: filesystem_full
  source: btrfs
  pattern: '^btrfs\W+\w+ \(device (?<btrfs>[\w-]+).*(errno=-28|error -28|-enospc)\b'
- sign: server_timed_out
  source: the NFS client, for a soft mount
  pattern: '^nfs: server (?<nfs>\S+) not responding, timed out'
- sign: server_silent
  source: the NFS and SMB clients
  pattern: '^nfs: server (?<nfs>\S+) not responding, still trying|^cifs: vfs: (\\x5c){2}(?<smb>\S+) has not responded'
- sign: server_back
  source: the NFS client
  pattern: '^nfs: server (?<nfs>\S+) ok$'
- sign: path_changed
  source: iSCSI, Fibre Channel, NVMe, dm-multipath, nbd
  pattern: '^ ?connection\d+:\d+: (detected conn error|ping timeout)|^ ?session\d+: session recovery timed out|blocked fc remote port time out|rejecting i/o to offline device|^device-mapper: multipath: .*(failing|reinstating) path|^nvme nvme\d+: (starting error recovery|reconnecting|removing c|successfully reconnected|nvme-fc\S+ controller connect)|no (usable|available) path - |^block nbd\d+: (shutting down sockets|connection timed out)'
- sign: evicted
  source: the CephFS client
  pattern: '^ceph: .*mds\d+ (rejected session|reconnect (denied|rejected))'
- sign: hung_task
  source: the kernel's hung task detector
  pattern: '^info: task .* blocked .*for more than \d+ seconds'
- sign: suppressed
  source: the kernel's rate limits
  pattern: '^(print_req_error|blk_\w+|buffer_io_error|ext4[\w -]*|xfs[\w :]*|iomap\w*|btrfs\w*|rpc_check_timeout|call_decode): \d+ callbacks suppressed'

# The error texts that the agent knows: those of standard libraries, the kernel, storage tools and
# the clouds' APIs. None is one driver's own. `docs/signatures.md` has the format.
#
# A named group in a pattern is what the line is about. A test matches each entry with its example.

# The C library's words for an errno, which Go, Python and most tools repeat.
- sign: no_such_file
  source: strerror(3), util-linux
  pattern: no such file or directory|does not exist|no such device or address|not a block device
  example: 'open /dev/sdc: no such file or directory'
- sign: no_such_source
  source: util-linux
  pattern: special device .+ does not exist
  example: 'mount: /mnt: special device /srv/team does not exist.'
- sign: busy
  source: strerror(3), util-linux, e2fsprogs, cryptsetup
  pattern: resource busy|is (apparently |still )?in use|(target|device) is busy|is mounted; will not|^/dev/\S+ is mounted\.$|contains a mounted filesystem
  example: /dev/sdc is apparently in use by the system
- sign: busy
  source: multipath-tools, LVM, DRBD
  pattern: 'map (or partition )?in use|logical volume \S+ (in use|contains a filesystem in use|is used by)|device is held open'
  example: 'mpatha: map in use'
- sign: read_only
  source: strerror(3), util-linux, ext4
  pattern: read-only file system|write-protected|write access unavailable
  example: 'mkdir /k/pods/a: read-only file system'
- sign: no_space
  source: strerror(3)
  pattern: no space left on device|disk quota exceeded
  example: 'mkdir /k/pods/a: no space left on device'
- sign: io_error
  source: strerror(3), the kernel's block layer
  pattern: input/output error|i/o error|critical (medium|target) error
  example: 'read /dev/sdc: input/output error'
- sign: denied
  source: strerror(3), nfs-utils
  pattern: permission denied|access denied
  example: 'mount.nfs: access denied by server while mounting files:/a'
- sign: not_permitted
  source: strerror(3), util-linux
  pattern: operation not permitted|must be superuser|only root can|are you root
  example: 'mount: /mnt: must be superuser to use mount.'
- sign: dead_mount
  source: strerror(3)
  pattern: transport endpoint is not connected|socket not connected|stale (nfs )?file handle
  example: 'stat /mnt: transport endpoint is not connected'
- sign: dead_file
  source: strerror(3), as Go, coreutils and Python give it with a path
  pattern: '\b(l?stat|statx|statfs|open|access|mkdir|chmod|l?chown|readdirent|directory) \W{0,3}(?<path>/[\w./~@+=-]+)\W{0,3}: (transport endpoint is not connected|socket not connected|stale (nfs )?file handle)|\[errno (107|116)\] [a-z ]+: \W{1,2}(?<file>/[\w./~@+=-]+)'
  example: 'stat /pools/a: stale file handle'
# FUSE answers so after a handshake that failed, and to a request that was under way when its daemon went.
- sign: dead_mount
  source: the kernel's FUSE client
  pattern: '\b(l?stat|statx|statfs|open|access|mkdir|chmod|l?chown|readdirent) \W?/\S+: (connection refused|software caused connection abort)'
  unless: \.sock\b
  example: 'stat /mnt: connection refused'
- sign: not_empty
  source: strerror(3)
  pattern: directory not empty
  example: 'remove /mnt: directory not empty'
- sign: exists
  source: strerror(3)
  pattern: ': file exists|\[errno 17\]|\beexist\b'
  example: 'mkdir /mnt: file exists'
- sign: unreachable
  source: strerror(3), gai_strerror(3)
  pattern: connection (refused|timed out)|no route to host|host is down|network is unreachable|name or service not known|failure in name resolution
  unless: 'dial unix|\.sock\b|unix:/|iscsid.*socket|iscsi daemon|\b(l?stat|statx|statfs|open|access|mkdir|chmod|l?chown|readdirent) \W?/\S+: connection refused'
  example: 'mount.nfs: Connection refused'

# Go, Python, Node.js, curl and shells.
- sign: unreachable
  source: Go's net package
  pattern: 'lookup (?<host>[\w.-]+)( on \S+)?: (no such host|server misbehaving|i/o timeout|read udp)|(dial|read|write) (tcp|udp)[46]? (\S+->)?(?<address>\S+): (connect: |i/o timeout|read: connection timed out)'
  example: 'dial tcp 10.0.0.7:443: connect: connection refused'
- sign: unreachable
  source: Go's net/http package
  pattern: '"?https?://(?<host>[\w.:\[\]-]+)[^ ]*: (context deadline exceeded|net/http: (tls handshake timeout|request canceled|timeout awaiting))'
  example: 'Get "https://array:8443/v1": context deadline exceeded (Client.Timeout exceeded while awaiting headers)'
- sign: unreachable
  source: Node.js, urllib3, curl
  pattern: '(connect (econnrefused|etimedout|ehostunreach|enetunreach)|getaddrinfo (enotfound|eai_again)) (?<address>[\w.:-]+)|connectionpool\(host=.(?<host>[\w.-]+).*max retries|could(n.t| not) (resolve host|connect to server)|no such host|i/o timeout'
  unless: dial unix|\.sock\b
  example: 'Error: connect ECONNREFUSED 10.0.0.7:22'
- sign: untrusted
  source: Go's crypto/x509 and crypto/tls, OpenSSL
  pattern: 'x509: (certificate|cannot validate)|certificate[ _]verify[ _]failed|self.signed certificate|http response to https client|does not look like a tls handshake'
  example: 'tls: failed to verify certificate: x509: certificate signed by unknown authority'
- sign: service_down
  source: Go's net package, Node.js
  pattern: 'dial unix (?<socket>\S+): (connect: (connection refused|no such file)|i/o timeout)|connect (econnrefused|enoent) (?<path>/\S+)'
  example: 'dial unix /run/proxy.sock: connect: connection refused'
- sign: no_such_program
  source: Go's os/exec package
  pattern: '(exec: \\?"(?<program>[^" \\]+)\\?": )?executable file not found|fork/exec (\S*/)?(?<file>[^ /]+): no such file'
  example: 'exec: "mkfs.xfs": executable file not found in $PATH'
- sign: no_such_program
  source: bash, dash, coreutils, util-linux, Node.js
  pattern: '(?<bash>[^ :]+): command not found|: (?<dash>[^ :]+): not found$|(failed to (execute|run command)|can.t execute) \W*(?<wrapped>[\w./-]+)\W*: no such file|spawn (?<node>\S+) enoent'
  unless: rpc error.*not found$
  example: 'sh: 1: mkfs.xfs: not found'
- sign: bad_parameter
  source: Go's strconv package
  pattern: 'strconv\.\w+: parsing'
  with: param|attribute|option|context|secret|annotation|\b(lun|port|timeout|uid|gid)\b
  example: 'the parameter replicas: strconv.Atoi: parsing "two": invalid syntax'
- sign: bad_parameter
  source: Go's encoding, time and net/url packages
  pattern: 'illegal base64 data|time: (invalid|unknown unit|missing unit)|missing protocol scheme|unsupported protocol scheme|missing port in address|yaml: (line \d|unmarshal errors)'
  example: illegal base64 data at input byte 4

# gRPC, HTTP, and the APIs of Kubernetes and the clouds.
- sign: bad_parameter
  source: AWS, Azure
  pattern: '\b(InvalidParameter\w*|MissingParameter|ValidationException|InvalidBucketName|MissingRegion)\b'
  example: 'api error InvalidParameterValue'
# Plugins give InvalidArgument for a volume that is not ready too, so the words must agree.
# The text of EINVAL from a syscall has such words, but says nothing of the request's parameters.
- sign: bad_parameter
  source: gRPC's status codes
  pattern: code = invalidargument
  with: &faulty_value '\b(missing|empty|required|unknown|unsupported|malformed|must|cannot be|not (been )?(provided|specified|supplied|set|supported|valid|allowed)|(failed|unable) to parse|invalid (\w+ )?(value|format|option|argument|name|size|type|mode|id|handle|path|url|endpoint)|is invalid)\b'
  unless: '(/[^\s:]+|\b(connect|ioctl|write|read|open|mount)( failed)?)\W?: invalid argument|(errno|os error) 22\b'
  example: 'rpc error: code = InvalidArgument desc = pool is empty'
- sign: faulty_value
  source: the terms of input validation
  pattern: *faulty_value
  unless: 'wrong fs type|not supported error|(/[^\s:]+|\b(connect|ioctl|write|read|open|mount)( failed)?)\W?: invalid argument|(errno|os error) 22\b'
  example: pool is empty
- sign: bad_parameter
  source: Kubernetes' API errors
  pattern: '\b(secrets?|configmaps?|secretproviderclass\S*) \\?"[^"]*" not found|could(n.t| not) find key \S+ in secret'
  example: secrets "keys" not found
- sign: bad_parameter
  source: CSI's terms for the parts of a request
  pattern: \b(missing|empty|invalid|unknown|unsupported|malformed|required|not (been )?(provided|specified|supplied|set|present|found in)|must be (set|provided|specified))\b
  with: \b(parameters?|fields?|attributes?|volume ?_?(context|attributes|handle|id)|publish ?_?context|(in|from) (the )?secrets?|secrets? (is|are|key|map))\b
  unless: 'wrong fs type|unknown parameter .\w|invalid data parameter|required key not available|not found$|\b(response|reply|answer)\b|(/[^\s:]+|\b(connect|ioctl|write|read|open|mount)( failed)?)\W?: invalid argument|(errno|os error) 22\b'
  example: missing required field pool in volume context
- sign: bad_parameter
  source: CSI's terms for the parts of a request
  pattern: (error|failed to|unable to|could not|cannot) pars(e|ing) (the )?(volume ?_?(id|handle|context|attributes)|publish ?_?context|parameters?)\b
  example: cannot parse the volume handle
- sign: unauthorized
  source: Redis, MySQL
  pattern: \bwrongpass\b|noauth authentication|access denied for user
  example: WRONGPASS invalid username-password pair
- sign: unauthorized
  source: gRPC's status codes, HTTP
  pattern: code = (permissiondenied|unauthenticated)|(status|code|error|http|response)\W{0,4}40[13]\b|\b401\W+unauthorized|\b403\W+forbidden|\bunauthorized\b
  unless: quota|rate ?limit
  example: 'https response error StatusCode: 403'
- sign: unauthorized
  source: AWS, and stores with S3's API
  pattern: \b(AccessDenied\w*|InvalidAccessKeyId|SignatureDoesNotMatch|UnauthorizedOperation|AuthFailure|ExpiredToken\w*|InvalidClientTokenId|InvalidIdentityToken|UnrecognizedClient\w*|NoCredentialProviders)\b|not authorized to perform|signature we calculated does not match|access key id you provided|(failed to (retrieve|refresh cached)|unable to locate|no signing) credentials
  example: 'api error AccessDenied: Access Denied'
- sign: unauthorized
  source: HTTP's name for 403, as clients of object stores give it
  pattern: ': forbidden\b'
  with: \b(bucket|s3)\b
  unless: quota|rate ?limit
  example: 'HeadBucket failed for bucket a: Forbidden'
- sign: unauthorized
  source: Azure, Google Cloud, OAuth 2.0, Kubernetes
  pattern: \b(AADSTS\d+|Authorization(Failed|Failure|PermissionMismatch)|AuthenticationFailed|invalid_(grant|client)|PERMISSION_DENIED)\b|could not find default credentials|does not have \S+ (access|permission)|is forbidden. user
  example: 'AADSTS7000215: Invalid client secret provided'
- sign: unauthorized
  source: SMB, open-iscsi, NVMe over Fabrics, Ceph, OpenSSH, s3fs
  pattern: 'status_(logon_failure|access_denied|account_|password_)|authorization failure|authentication (failed|failure|error)|(failed|unable) to authenticate|is not allowed, hostnqn|auth method \S+ error|auth protocol \S+ \w+ failed|rados: ret=-(1|13),|invalid (credentials|username or password)|required key not available|key (was rejected|has expired)'
  example: 'iscsiadm: initiator reported error (24 - iSCSI login failed due to authorization failure)'
- sign: backend_failure
  source: HTTP
  pattern: (status|code|error|http|response|responded with)\W{0,4}(50[0-47]|429)\b|\b(internal server error|bad gateway|service unavailable|gateway time-?out|too many requests|insufficient storage)\b
  example: 'googleapi: Error 503: The service is currently unavailable'
- sign: backend_failure
  source: AWS, Azure, Google Cloud
  pattern: \b(Throttl\w+|RequestLimitExceeded|SlowDown|TooManyRequests\w*|ServiceUnavailable|ServerBusy|InternalServerError|backendError|(user)?rateLimitExceeded)\b|\brate (limit )?exceeded
  example: 'api error RequestLimitExceeded: Request limit exceeded.'
- sign: used_up
  source: the clouds, LVM, OpenZFS
  pattern: quota.?exceeded|exceeded (\w+ )?quota|quota \S+ exceeded|\b(VolumeLimitExceeded|InsufficientVolumeCapacity|ShareSizeLimitReached)\b|insufficient (free space|suitable allocatable)|free space in thin pool|\bout of space|pool (\S+ )?is full|greater than available space
  unless: disk quota exceeded
  example: Volume group "data" has insufficient free space (10 extents)
- sign: no_such_share
  source: AWS, Azure, Google Cloud, s3fs, SMB, nfs-utils
  pattern: '\b(NoSuchBucket|ContainerNotFound|ShareNotFound|FileS?ystemNotFound|AccessPointNotFound)\b|bad_network_name|bucket( or key| \S+)? (not found|does(n.t| not) exist)|reason given by server: no such file'
  example: 'mount.nfs: mounting files:/a failed, reason given by server: No such file or directory'

- sign: no_such_volume
  source: the terms of storage backends, Ceph, OpenZFS, LVM
  pattern: '\b(image|(sub)?volume( ?group)?|pool|dataset|zvol)s?( \S+)? (was |is )?(not (be )?found|does(n.t| not) exist|no longer exists|has been deleted)|\bno such (volume|pool|image|dataset)|(to|not|n.t) find (the )?(logical )?volume\b|\bInvalidVolume\.NotFound|error opening (image|pool) .*no such file'
  unless: '(volume|image|pool) (path|device|mount\w*|id|capabilit\w+|context|attachment|handle|name|info|data|metadata|stats?|secret|key)\b(.? (was |is )?(not|does)|$)|find (the )?volume (path|device|mount|id|capabilit|context|attachment|handle|name|info|data|metadata|stat|secret|key)|found (in|on|at|among) |(volume|image) \W?/'
  example: 'RBD image not found'

# Reaching a device.
- sign: no_such_disk
  source: the terms of SCSI and udev
  pattern: not (be )?found|not (appear|present|attached|show up)|does(n.t| not) exist|never appeared|is missing|(not|n.t|to) (find|locate|discover|detect)|no (such|matching) |no (\w+ )?(device|disk)s?\b|wait(ing)? for|get(ting)? (the )?device ?(path|name)
  with: device|disk|\blun\b|\bwwn\b|\bwwid\b|/dev/
  example: failed to find disk on lun 3
- sign: no_multipath_map
  source: the terms of multipath-tools
  pattern: multipath|mpath
  with: not (be )?found|not (appear|present|created|ready)|(not|n.t|to) (find|get|locate)|no (\w+ )?(multipath|mpath)|wait(ing)? for|timed? ?out|no such file|does(n.t| not) exist
  unless: multipathd|executable file|command not found|multipath\.conf
  example: timed out waiting for the multipath device
- sign: service_down
  source: open-iscsi, multipath-tools, nfs-utils, systemd
  pattern: '(?<service>iscsid|multipathd|rpc\.statd|rpcbind|rpc\.gssd|glusterd|lvmlockd)( daemon| service)? (is )?(not (running|active|started)|inactive)|(connect to|communicate with) (?<iscsi>iscsi(d| daemon))|(failed to start|connect to|(to|not|n.t) find( the| a)?) (?<unit>multipathd|iscsid) ?(pid|process|socket|daemon|service|$|[:,(])'
  example: 'iscsiadm: can not connect to iSCSI daemon (111)!'
# A script that enters a daemon's namespaces has found no process id to put in the path.
- sign: service_down
  source: util-linux
  pattern: 'nsenter: cannot open \S*/proc//ns/'
  example: 'nsenter: cannot open /proc//ns/mnt: No such file or directory'
- sign: login_failed
  source: the terms of iSCSI and NVMe over Fabrics
  pattern: (failed to|unable to|could not|cannot) (log ?in|connect|attach)|(login|connect|attach) failed
  with: \b[in]qn\.\d{4}-
  example: cannot log in to iqn.2026-12.example:array
- sign: login_failed
  source: the kernel's NVMe over Fabrics host
  pattern: write (to )?/dev/nvme-fabrics
  example: 'write /dev/nvme-fabrics: invalid argument'
- sign: no_such_interface
  source: open-iscsi
  pattern: could not read iface|invalid iface name
  example: 'iscsiadm: Could not read iface storage0 (6).'
- sign: bad_record
  source: open-iscsi
  pattern: 'config file (/\S*iscsi\S* invalid|line \d+ (too long|does not have|contains unknown))|unknown parameter name (node|iface|discovery)\.'
  example: 'iSCSI ERROR: Unknown parameter name node.session.later'
- sign: no_such_module
  source: kmod
  pattern: module (?<missing>[\w-]+) (is )?not (found|loaded)|could not insert '(?<refused>[\w-]+)|could not insert module (?<transport>\w+)|(?<named>[\w-]+) (kernel )?module (is )?not loaded
  example: 'modprobe: FATAL: Module nvme-tcp not found in directory /lib/modules/6.1.0'
- sign: no_such_module
  source: nvme-cli, libfuse, open-iscsi, device-mapper, rbd-nbd, OpenZFS
  pattern: '/dev/(?<control>nvme-fabrics|fuse|zfs)\W+no such (file|device)|failed to scan topology: no such file|(?<fuse>fuse):? device not found|(?<iscsi>iscsi) driver (\w+ is not loaded|not found)|(?<target>crypt|thin-pool|multipath|snapshot): (unknown target type|required device-mapper target)|is (?<mapper>dm_mod) kernel module loaded|failed to load (?<ceph>\w+) kernel module|no handler found for transport (?<transport>\w+)|(?<zfs>zfs) modules (are not|cannot be auto).loaded'
  example: 'open /dev/nvme-fabrics: no such file or directory'
- sign: unreachable
  source: open-iscsi, NVMe over Fabrics, Ceph, nfs-utils, cifs-utils, GlusterFS, Lustre
  pattern: 'cannot make connection to (?<portal>[\w.:-]+):|connect to (?<target>[\w.:-]+) (failed|timed out)|failed to connect socket: -(101|110|111|113)|no mds (server|.metadata server.) is up|failed to resolve server (?<nfs>[\w.-]+)|could not resolve address for (?<smb>[\w.-]+)|failed to resolve \W{0,2}(?<name>[\w-]+(\.[\w-]+)+)|mount error\(115\)|is the mgs running|error connecting to socket|unable to find suitable address|not responding'
  example: 'iscsiadm: cannot make connection to 10.0.0.7: Connection refused'
- sign: key_rejected
  source: cryptsetup
  pattern: no key available with this passphrase|nothing to read on input|failed to open key file|error reading passphrase
  example: No key available with this passphrase.
- sign: already_done
  source: util-linux, cryptsetup, nvme-cli, open-iscsi, LVM, OpenZFS, libfuse
  pattern: already (mounted|connected|staged|published|logged in|present|open)|(device|volume|dataset|session) \S+ already exists|operation already in progress|mountpoint is not empty
  unless: or mount point busy|or \S+ busy|already mapped or mounted
  example: Device data already exists.
- sign: not_mounted
  source: util-linux, libfuse
  pattern: not mounted|not a mount ?point|no mount point specified|not found in /etc/mtab
  example: 'umount: /mnt: not mounted.'
- sign: already_gone
  source: open-iscsi, cryptsetup, Ceph
  pattern: no matching sessions found|device \S+ is not active|not a mapped image
  example: 'iscsiadm: No matching sessions found'
- sign: inactive
  source: LVM
  pattern: (logical volume|\blv)( \S+)? (is )?(not active|inactive)|lv status +not available
  example: Logical volume data/db is not active
- sign: locked_elsewhere
  source: Ceph, SCSI, ext4's multiple mount protection, DRBD
  pattern: has (a watcher|watchers)|reservation conflict|image \S+ is still being used|failed to request exclusive lock|failed to acquire lock. -(30|110)|currently active on another node|multiple primaries not allowed|peer may not become primary|/dev/drbd.*wrong medium type|wrong medium type.*/dev/drbd
  example: rbd image pool/db is still being used
# Plugins say the same of their own locks, which other calls hold.
- sign: locked_elsewhere
  source: the terms of clustered storage
  pattern: ((locked|held|in use) by|(attached|published|mapped|mounted|staged) (to|on)) (an)?other (\w+ )?(node|host|client|instance|machine|vm|server|initiator|peer)\b
  example: the volume is attached to another node
# A healthy disk refuses a discard in the same form, and a reserved one refuses everything.
- sign: block_io_error
  source: the kernel's block layer
  pattern: error, dev \S+ sector
  unless: not supported|reservation conflict
  example: I/O error, dev sdc, sector 2048 op 0x0:(READ)

# Filesystems and their tools.
- sign: too_small
  source: xfsprogs, e2fsprogs, btrfs-progs
  pattern: too small|must be larger than|not enough space to build
  example: Filesystem must be larger than 300MB.
- sign: truncated
  source: ext4, XFS, btrfs, e2fsprogs
  pattern: exceeds size of device|last sector read failed|total_bytes should be at most|physical size of the device is
  example: 'EXT4-fs (sdc): bad geometry: block count 65536 exceeds size of device (16384 blocks)'
- sign: other_format
  source: mount-utils
  pattern: (current|existing) (format|filesystem|fs ?type) is|(but|it) already contains
  example: failed to mount the volume as "ext4", it already contains xfs
- sign: other_format
  source: the terms of input validation, with a type that blkid prints
  pattern: '(unsupported|unexpected|invalid|wrong|incompatible) (\w+ ){0,2}(format|fs ?type|file ?system( type)?)\W+(?<found>ext[234]|xfs|btrfs|crypto_luks|lvm2_member)\b'
  example: unsupported disk encryption format ext4
- sign: corrupt
  source: strerror(3), e2fsprogs, ext4, XFS
  pattern: structure needs cleaning|unexpected inconsistency|corruption detected|metadata crc error|run (xfs_repair|e2fsck)|group descriptors corrupted|root inode unallocated|get root inode failed|errors in the filesystem, so online resiz
  example: '/dev/sdc: UNEXPECTED INCONSISTENCY; RUN fsck MANUALLY.'
- sign: no_such_filesystem
  source: util-linux, cifs-utils, Lustre
  pattern: unknown filesystem type|filesystem not supported by the system|are the lustre modules loaded
  example: "mount: /mnt: unknown filesystem type 'zfs'."
- sign: bad_option
  source: the kernel's filesystems
  pattern: (unknown (parameter|(mount )?option)|(bad|unexpected) value for|unrecognized mount option)(\(s\))?(\W+(o )?(?<option>\w[\w.-]*))?|incorrect mount option
  example: "ext4: Unknown parameter 'comit'"
- sign: bad_option
  source: nfs-utils, cifs-utils
  pattern: parsing error on .(?<nfs>\w+)|bad option (?<smb>\w+)=|invalid (?<value>\w+) (option|value) specified|requested nfs version or transport protocol is not supported|dialect not supported by server
  example: "mount.nfs: parsing error on 'vers=' option"
- sign: mount_call_failed
  source: nfs-utils
  pattern: '^mount\.nfs4?: mount system call failed'
  example: 'mount.nfs: mount system call failed'
- sign: unknown_features
  source: ext4, XFS, btrfs, e2fsprogs, Ceph
  pattern: unsupported (optional features|feature\(s\))|unknown (incompatible (log )?|read-only compatible |incompat |compat_ro )features|feature set mismatch|image uses unsupported features|features unsupported by the kernel
  example: RBD image feature set mismatch.
- sign: duplicate_uuid
  source: XFS
  pattern: duplicate uuid
  example: 'XFS (sdc): Filesystem has duplicate UUID 1f - can''t mount'
- sign: had_filesystem
  source: e2fsprogs, xfsprogs
  pattern: contains a \S+ file system|appears to contain an existing filesystem
  example: /dev/sdc contains a xfs file system

# What the kernel logs of volumes that are mounted.
- sign: aborted
  source: ext4, jbd2, XFS, btrfs
  pattern: '^ext4-fs \((?<ext>[\w-]+)\): (remounting filesystem read-only|shut down requested)|^aborting journal on device (?<journal>[\w-]+)-\d+\.|^ext4-fs error \(device (?<late>[\w-]+)\).*aborted journal|^xfs \((?<xfs>[\w-]+)\): .*(shutting down filesystem|has been shut down)|^btrfs \w+ \(device (?<btrfs>[\w-]+).*(forced readonly|emergency shutdown)'
  example: 'EXT4-fs (sdc): Remounting filesystem read-only'
- sign: transfer_failed
  source: the kernel's block layer, ext4, XFS, btrfs
  pattern: 'error, dev (?<disk>[\w-]+), sector|^buffer i/o error on dev(ice)? (?<buffer>[\w-]+)|^ext4-fs (warning )?\((device )?(?<ext>[\w-]+)\).*i/o error|^ext4-fs (error|warning) \(device (?<unread>[\w-]+)\).*((cannot|unable to|failed to) read|reading directory|error reading|io failure)|^xfs \((?<xfs>[\w-]+)\): (metadata|log) i/o error|^(?<iomap>[\w-]+): writeback error|^btrfs\W+\w+ \(device (?<btrfs>[\w-]+).*( errs: wr|io (error|failure)|-eio\b|error -5\b)'
  unless: 'not supported|\((discard|write_zeroes)\)|errs: wr 0, rd 0, flush 0|error 74$|xfs_fs_goingdown'
  example: I/O error, dev sdc, sector 2048 op 0x1:(WRITE)
- sign: damaged
  source: ext4, XFS, btrfs
  pattern: '^ext4-fs error \(device (?<ext>[\w-]+)\)|^xfs \((?<xfs>[\w-]+)\): (corruption|metadata (crc error|corruption))|^btrfs\W+\w+ \(device (?<btrfs>[\w-]+).*(csum failed|corrupt (leaf|node)|errno=|transaction aborted)'
  unless: (cannot|unable to|failed to) read|reading directory|error reading|io failure|error -5\b|(errno=|error )-28\b|aborted journal|abort forced
  example: 'EXT4-fs error (device sdc): ext4_lookup:1855: inode #2: bad entry'
- sign: mounted_afresh
  source: ext4, XFS, btrfs
  pattern: '^ext4-fs \((?<ext>[\w-]+)\): (mounted|unmounting) filesystem|^xfs \((?<xfs>[\w-]+)\): (mounting v\d|unmounting) filesystem|^btrfs info \(device (?<btrfs>[\w-]+)[^)]*\): (first mount|last unmount|using \S+ (\S+ )?checksum|has skinny extents)'
  example: 'XFS (sdc): Mounting V5 Filesystem 1f'
- sign: resized
  source: ext4, btrfs
  pattern: '^ext4-fs \((?<ext>[\w-]+)\): resized filesystem|^btrfs info \(device (?<btrfs>[\w-]+)\): resize device'
  example: 'EXT4-fs (sdc): resized filesystem to 65536'
- sign: pool_full
  source: device-mapper's thin provisioning, the kernel's block layer
  pattern: '^device-mapper: thin: (?<pool>\d+:\d+): switching pool to (out-of-data-space|read-only|failure)|space allocation error, dev (?<disk>[\w-]+)'
  example: 'device-mapper: thin: 253:2: switching pool to out-of-data-space (error IO) mode'
- sign: filesystem_full
  source: btrfs
  pattern: '^btrfs\W+\w+ \(device (?<btrfs>[\w-]+).*(errno=-28|error -28)\b'
  example: 'BTRFS: error (device sdc: state A) in btrfs_run_delayed_refs:2150: errno=-28 No space left'
- sign: server_timed_out
  source: the NFS client, for a soft mount
  pattern: '^nfs: server (?<nfs>\S+) not responding, timed out'
  example: 'nfs: server files.example not responding, timed out'
- sign: server_silent
  source: the NFS and SMB clients
  pattern: '^nfs: server (?<nfs>\S+) not responding, still trying|^cifs:? vfs: (server |(\\|\\x5c)+)(?<smb>[^\\ ]+) has not responded'
  example: 'nfs: server files.example not responding, still trying'
- sign: server_back
  source: the NFS client
  pattern: '^nfs: server (?<nfs>\S+) ok$'
  example: 'nfs: server files.example OK'
- sign: path_changed
  source: iSCSI, Fibre Channel, NVMe, dm-multipath, nbd
  pattern: '^ ?connection\d+:\d+: (detected conn error|ping timeout)|^ ?session\d+: session recovery timed out|blocked fc remote port time out|rejecting i/o to offline device|^device-mapper: multipath: .*(failing|reinstating) path|^nvme nvme\d+: (starting error recovery|reconnecting|removing c|successfully reconnected)|no (usable|available) path|^block nbd\d+: (shutting down sockets|connection timed out)'
  example: ' session1: session recovery timed out after 120 secs'
- sign: evicted
  source: the CephFS client
  pattern: '^ceph: .*mds\d+ (rejected session|reconnect denied)'
  example: 'ceph: mds0 rejected session'
- sign: hung_task
  source: the kernel's hung task detector
  pattern: '^info: task .* blocked .*for more than \d+ seconds'
  example: 'INFO: task postgres:4242 blocked for more than 120 seconds.'
- sign: suppressed
  source: the kernel's rate limits
  pattern: '^(print_req_error|blk_\w+|buffer_io_error|ext4[\w -]*|xfs\w*|iomap\w*|btrfs\w*): \d+ callbacks suppressed'
  example: 'blk_print_req_error: 120 callbacks suppressed'

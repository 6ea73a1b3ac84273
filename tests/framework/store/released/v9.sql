BEGIN TRANSACTION;
CREATE TABLE cordons (host TEXT, device TEXT, reason TEXT NOT NULL, cause TEXT NOT NULL DEFAULT 'admin', until REAL, drain_at REAL, PRIMARY KEY (host, device));
INSERT INTO cordons VALUES('c','','fans','admin',NULL,NULL);
CREATE TABLE dependencies (awaited INTEGER, dependent INTEGER, PRIMARY KEY (awaited, dependent))
    WITHOUT ROWID
    ;
INSERT INTO dependencies VALUES(2,3);
CREATE TABLE environments (id INTEGER PRIMARY KEY, user TEXT NOT NULL, variables TEXT NOT NULL);
INSERT INTO environments VALUES(1,'u1','{"HOME": "/home/u1", "PATH": "/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:/bin:", "PWD": "/1"}');
CREATE TABLE inventories (agent TEXT PRIMARY KEY, isolated INTEGER, inventory TEXT NOT NULL);
INSERT INTO inventories VALUES('a',0,'{"devices":[{"id":"cpu-0","name":"cpu","vendor":"x","type":"cpu","index":0,"memory_mib":2048,"uuid":null,"pci_address":null,"parent":null,"numa_node":null,"near_cpus":[],"links":[],"opencl":null,"cuda":null}],"notes":[],"denied_nodes":[],"numbering_certain":true}');
CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        user TEXT NOT NULL,
        state TEXT NOT NULL,
        ended_at REAL,
        record TEXT NOT NULL
    , submit_key TEXT, name TEXT, submitted_at REAL, public_name TEXT, member_of INTEGER, upload TEXT, latest_submit REAL, indexed_as TEXT);
INSERT INTO jobs VALUES(1,'u1','failed',1000.0,'{"id":1,"user":"u1","name":"true","public_name":"unnamed","demand":{"slots":1,"least_slots":null,"patience_s":0.0,"time_limit_s":null,"grace_s":10.0,"preemptible":false,"gpus_per_slot":1,"hosts":null,"slots_per_host":null,"per_host":false,"slot_per_host":false,"port_per_rank":false,"require":[],"prefer":[],"mix_vendors":false,"vendor":null,"excluded_hosts":[],"avoided_hosts":[],"insists":false,"millicpus_per_rank":null,"memory_per_rank_mib":null},"submitted_at":1000.0,"priority":0,"retries":0,"no_requeue":false,"stall_timeout_s":null,"retry_at":0.0,"state":"failed","cancelling":false,"skip_grace":false,"ended_at":1000.0,"attempts":[{"number":1,"tasks":[{"id":"1.1.0.d82c07cd","executor_id":"1.1.0.d82c07cd","host_id":"a","hostname":"a","address":"","agent_port":0,"ranks":1,"resources":{"gpus":1,"millicpus":62800,"memory_mib":260864,"ports":[[31097,31097],[31098,31098]],"gpu_ids":["0"]},"device_ids":["cpu-0"],"use":[],"notes":[],"phase":"ended","succeeded":false,"unreachable_at":null,"rank_statuses":[],"heard_at":null}],"rendezvous":{"address":"","torch_port":31097,"horovod_port":31098,"secret":"7c65c1e582e2e662f728b4fa42485e3a"},"launched_at":1000.0,"borrowed_from":null,"released":true,"withdrawn":false,"time_limit_changed":false,"started_at":1000.0,"ended_at":1000.0,"failure":{"fault":"job","message":"on a: rank 0 exited","rank":0,"exit_code":3,"at":null,"last_lines":[],"broken_devices":[],"filled_devices":{}},"failed_on":[],"stacks":null,"excused":false}],"timeline":[{"at":1000.0,"what":"submitted"},{"at":1000.0,"what":"launched on a"},{"at":1000.0,"what":"running"},{"at":1000.0,"what":"on a: rank 0 exited"}],"after":[],"sweep":null,"member_of":null,"gated":false,"queued_at":0.0,"earlier_attempts":0}',NULL,'true',1000.0,'unnamed',NULL,NULL,1000.0,'failed');
INSERT INTO jobs VALUES(2,'u1','running',NULL,'{"id":2,"user":"u1","name":"true","public_name":"unnamed","demand":{"slots":2,"least_slots":null,"patience_s":0.0,"time_limit_s":3600.0,"grace_s":10.0,"preemptible":false,"gpus_per_slot":1,"hosts":null,"slots_per_host":null,"per_host":false,"slot_per_host":false,"port_per_rank":false,"require":["memory>=1G"],"prefer":[],"mix_vendors":false,"vendor":null,"excluded_hosts":[],"avoided_hosts":[],"insists":false,"millicpus_per_rank":null,"memory_per_rank_mib":null},"submitted_at":1000.0,"priority":0,"retries":0,"no_requeue":false,"stall_timeout_s":null,"retry_at":0.0,"state":"running","cancelling":false,"skip_grace":false,"ended_at":null,"attempts":[{"number":1,"tasks":[{"id":"2.1.0.67a9c378","executor_id":"2.1.0.67a9c378","host_id":"a","hostname":"a","address":"","agent_port":0,"ranks":1,"resources":{"gpus":1,"millicpus":62800,"memory_mib":260864,"ports":[[31097,31097],[31099,31099]],"gpu_ids":["0"]},"device_ids":["cpu-0"],"use":[],"notes":[],"phase":"running","succeeded":false,"unreachable_at":null,"rank_statuses":[],"heard_at":null},{"id":"2.1.1.67a9c378","executor_id":"2.1.1.67a9c378","host_id":"b","hostname":"b","address":"","agent_port":0,"ranks":1,"resources":{"gpus":1,"millicpus":62800,"memory_mib":260864,"ports":[],"gpu_ids":[]},"device_ids":["cpu-0"],"use":[],"notes":[],"phase":"running","succeeded":false,"unreachable_at":null,"rank_statuses":[],"heard_at":null}],"rendezvous":{"address":"","torch_port":31097,"horovod_port":31099,"secret":"23c6612f4826867323a7711a81332876"},"launched_at":1000.0,"borrowed_from":null,"released":true,"withdrawn":false,"time_limit_changed":false,"started_at":1000.0,"ended_at":null,"failure":null,"failed_on":[],"stacks":null,"excused":false}],"timeline":[{"at":1000.0,"what":"submitted"},{"at":1000.0,"what":"launched on a, b"},{"at":1000.0,"what":"running"}],"after":[],"sweep":null,"member_of":null,"gated":false,"queued_at":0.0,"earlier_attempts":0}',NULL,'true',1000.0,'unnamed',NULL,NULL,1000.0,NULL);
INSERT INTO jobs VALUES(3,'u1','pending',NULL,'{"id":3,"user":"u1","name":"echo","public_name":"unnamed","demand":{"slots":1,"least_slots":null,"patience_s":0.0,"time_limit_s":null,"grace_s":10.0,"preemptible":false,"gpus_per_slot":1,"hosts":null,"slots_per_host":null,"per_host":false,"slot_per_host":false,"port_per_rank":true,"require":[],"prefer":[],"mix_vendors":false,"vendor":null,"excluded_hosts":[],"avoided_hosts":[],"insists":false,"millicpus_per_rank":null,"memory_per_rank_mib":null},"submitted_at":1000.0,"priority":0,"retries":0,"no_requeue":false,"stall_timeout_s":null,"retry_at":0.0,"state":"pending","cancelling":false,"skip_grace":false,"ended_at":null,"attempts":[],"timeline":[{"at":1000.0,"what":"submitted"}],"after":[2],"sweep":{"size":2,"max_parallel":1,"under_way":0,"ended":{}},"member_of":null,"gated":true,"queued_at":0.0,"earlier_attempts":0}',NULL,'echo',1000.0,'unnamed',NULL,'0000000000000000000000000000000000000000000000000000000000000000',1000.0,NULL);
INSERT INTO jobs VALUES(4,'u1','pending',NULL,'{"id":4,"user":"u1","name":"echo[n=a]","public_name":"unnamed[n=a]","demand":{"slots":1,"least_slots":null,"patience_s":0.0,"time_limit_s":null,"grace_s":10.0,"preemptible":false,"gpus_per_slot":1,"hosts":null,"slots_per_host":null,"per_host":false,"slot_per_host":false,"port_per_rank":true,"require":[],"prefer":[],"mix_vendors":false,"vendor":null,"excluded_hosts":[],"avoided_hosts":[],"insists":false,"millicpus_per_rank":null,"memory_per_rank_mib":null},"submitted_at":1000.0,"priority":0,"retries":0,"no_requeue":false,"stall_timeout_s":null,"retry_at":0.0,"state":"pending","cancelling":false,"skip_grace":false,"ended_at":null,"attempts":[],"timeline":[{"at":1000.0,"what":"submitted"}],"after":[],"sweep":null,"member_of":3,"gated":true,"queued_at":0.0,"earlier_attempts":0}',NULL,'echo[n=a]',1000.0,'unnamed[n=a]',3,NULL,1000.0,NULL);
INSERT INTO jobs VALUES(5,'u1','pending',NULL,'{"id":5,"user":"u1","name":"echo[n=b]","public_name":"unnamed[n=b]","demand":{"slots":1,"least_slots":null,"patience_s":0.0,"time_limit_s":null,"grace_s":10.0,"preemptible":false,"gpus_per_slot":1,"hosts":null,"slots_per_host":null,"per_host":false,"slot_per_host":false,"port_per_rank":true,"require":[],"prefer":[],"mix_vendors":false,"vendor":null,"excluded_hosts":[],"avoided_hosts":[],"insists":false,"millicpus_per_rank":null,"memory_per_rank_mib":null},"submitted_at":1000.0,"priority":0,"retries":0,"no_requeue":false,"stall_timeout_s":null,"retry_at":0.0,"state":"pending","cancelling":false,"skip_grace":false,"ended_at":null,"attempts":[],"timeline":[{"at":1000.0,"what":"submitted"}],"after":[],"sweep":null,"member_of":3,"gated":true,"queued_at":0.0,"earlier_attempts":0}',NULL,'echo[n=b]',1000.0,'unnamed[n=b]',3,NULL,1000.0,NULL);
CREATE VIRTUAL TABLE names
    USING fts5(words, content = '', columnsize = 0, detail = none, tokenize = ascii);
DELETE FROM names_config;
INSERT INTO names_config VALUES('version',4);
DELETE FROM names_data;
INSERT INTO names_data VALUES(1,X'0134');
INSERT INTO names_data VALUES(10,X'000000000101010001010101');
INSERT INTO names_data VALUES(137438953473,X'0000011A0B3039663562373066343631010B023664010D023635010A0134010A0135010B023634010A0164010B023635010D023634010A0165010B023631010D023664010C0165010D0236310109023735010B023665010D02366501010A623065656436366336350109023732010B023735010D023635010A0134010B023732010D023735010A0135010B02363501010A633134666535346436350109023732010B023735010D023635010A0134010B023732010D023735010A0135010B02363501010A66333839366536653631010B023664010D023635010A0134010A0135010B023634010A0164010B023635010D023634010A0165010B023631010D023664010C0165010D0236310109023735010B023665010D02366501040D050504040504050504050504050505050D05050504050504050D05050504050504050D050504040504050504050504050505');
DELETE FROM names_idx;
INSERT INTO names_idx VALUES(1,X'',2);
CREATE TABLE secrets (job INTEGER PRIMARY KEY, padding BLOB, variables TEXT NOT NULL);
INSERT INTO secrets VALUES(3,zeroblob(4096),'{"KEY": "hush"}');
CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO settings VALUES('framework_id','f-0000');
CREATE TABLE specs (job INTEGER PRIMARY KEY, environment INTEGER, spec TEXT NOT NULL);
INSERT INTO specs VALUES(1,1,'{"command": ["true"], "env": {"A": "1"}, "inherited_env": {}}');
INSERT INTO specs VALUES(2,1,'{"command": ["true"], "env": {"A": "1"}, "inherited_env": {"PWD": "/2"}}');
INSERT INTO specs VALUES(3,1,'{"command": ["echo", "{n}"], "launcher": "tensorflow", "sweep": {"n": ["a", "b"]}, "max_parallel": 1, "after": [2], "upload": "/code", "upload_id": "0000000000000000000000000000000000000000000000000000000000000000", "secret": ["KEY"], "inherited_env": {"PWD": "/3"}}');
CREATE TABLE tokens (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        hash TEXT NOT NULL UNIQUE,
        user TEXT NOT NULL,
        admin INTEGER NOT NULL,
        created_at REAL NOT NULL
    );
INSERT INTO tokens VALUES(1,'0123','nobody',0,1000.0);
CREATE TABLE reservations (id INTEGER PRIMARY KEY AUTOINCREMENT, team TEXT NOT NULL, gpus INTEGER NOT NULL, starts_at REAL NOT NULL, ends_at REAL NOT NULL, reason TEXT NOT NULL);
INSERT INTO reservations VALUES(1,'vision',16,2000.0,3000.0,'a deadline');
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('reservations',1);
INSERT INTO sqlite_sequence VALUES('jobs',5);
INSERT INTO sqlite_sequence VALUES('tokens',1);
CREATE INDEX dependencies_by_dependent ON dependencies (dependent);
CREATE INDEX environments_by_user ON environments (user);
CREATE INDEX jobs_by_end ON jobs (ended_at, id, member_of, user, state, submitted_at, name, public_name);
CREATE INDEX jobs_by_latest_submit ON jobs (latest_submit);
CREATE INDEX jobs_by_state ON jobs (state, id);
CREATE UNIQUE INDEX jobs_by_submit_key ON jobs (submit_key);
CREATE INDEX jobs_by_user ON jobs (user, state);
CREATE INDEX jobs_to_index ON jobs (id) WHERE ended_at IS NOT NULL AND indexed_as IS NOT state
    ;
CREATE INDEX jobs_with_upload ON jobs (ended_at, user, upload) WHERE upload IS NOT NULL;
CREATE INDEX specs_by_environment ON specs (environment);
COMMIT;
PRAGMA user_version = 9;

BEGIN TRANSACTION;
CREATE TABLE cordons (host TEXT, device TEXT, reason TEXT NOT NULL, PRIMARY KEY (host, device));
INSERT INTO "cordons" VALUES('c','','fans');
CREATE TABLE inventories (agent TEXT PRIMARY KEY, isolated INTEGER, inventory TEXT NOT NULL);
INSERT INTO "inventories" VALUES('a',0,'{"devices":[{"id":"cpu-0","name":"cpu","vendor":"x","type":"cpu","index":0,"memory_mib":2048,"uuid":null,"pci_address":null,"parent":null,"numa_node":null,"near_cpus":[],"links":[],"opencl":null,"cuda":null}],"notes":[],"denied_nodes":[],"numbering_certain":true}');
CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        user TEXT NOT NULL,
        state TEXT NOT NULL,
        ended_at REAL,
        record TEXT NOT NULL
    , submit_key TEXT);
INSERT INTO "jobs" VALUES(1,'u1','failed',1000.0,'{"id":1,"user":"u1","name":"true","demand":{"slots":1,"least_slots":null,"patience_s":0.0,"time_limit_s":null,"grace_s":10.0,"preemptible":false,"gpus_per_slot":1,"hosts":null,"per_host":false,"slot_per_host":false,"port_per_rank":false,"require":[],"prefer":[],"millicpus_per_rank":null,"memory_per_rank_mib":null},"submitted_at":1000.0,"priority":0,"retries":0,"no_requeue":false,"retry_at":0.0,"state":"failed","cancelling":false,"ended_at":1000.0,"attempts":[{"number":1,"tasks":[{"id":"1.1.0.d82c07cd","executor_id":"1.1.0.d82c07cd","host_id":"a","hostname":"a","address":"","agent_port":0,"ranks":1,"resources":{"gpus":1,"millicpus":62800,"memory_mib":260864,"ports":[[31097,31097],[31098,31098]],"gpu_ids":["0"]},"device_ids":["cpu-0"],"use":[],"phase":"ended","succeeded":false,"unreachable_at":null}],"rendezvous":{"address":"","torch_port":31097,"horovod_port":31098,"secret":"7c65c1e582e2e662f728b4fa42485e3a"},"launched_at":1000.0,"borrowed_from":null,"released":true,"started_at":1000.0,"ended_at":1000.0,"failure":{"fault":"job","message":"on a: rank 0 exited","rank":0,"exit_code":3,"at":null,"last_lines":[],"broken_devices":[]}}],"timeline":[{"at":1000.0,"what":"submitted"},{"at":1000.0,"what":"launched on a"},{"at":1000.0,"what":"running"},{"at":1000.0,"what":"on a: rank 0 exited"}],"after":[],"sweep":null,"member_of":null,"gated":false,"queued_at":0,"earlier_attempts":0}',NULL);
INSERT INTO "jobs" VALUES(2,'u1','running',NULL,'{"id":2,"user":"u1","name":"true","demand":{"slots":2,"least_slots":null,"patience_s":0.0,"time_limit_s":3600.0,"grace_s":10.0,"preemptible":false,"gpus_per_slot":1,"hosts":null,"per_host":false,"slot_per_host":false,"port_per_rank":false,"require":["memory>=1G"],"prefer":[],"millicpus_per_rank":null,"memory_per_rank_mib":null},"submitted_at":1000.0,"priority":0,"retries":0,"no_requeue":false,"retry_at":0.0,"state":"running","cancelling":false,"ended_at":null,"attempts":[{"number":1,"tasks":[{"id":"2.1.0.67a9c378","executor_id":"2.1.0.67a9c378","host_id":"a","hostname":"a","address":"","agent_port":0,"ranks":1,"resources":{"gpus":1,"millicpus":62800,"memory_mib":260864,"ports":[[31097,31097],[31099,31099]],"gpu_ids":["0"]},"device_ids":["cpu-0"],"use":[],"phase":"running","succeeded":false,"unreachable_at":null},{"id":"2.1.1.67a9c378","executor_id":"2.1.1.67a9c378","host_id":"b","hostname":"b","address":"","agent_port":0,"ranks":1,"resources":{"gpus":1,"millicpus":62800,"memory_mib":260864,"ports":[],"gpu_ids":[]},"device_ids":["cpu-0"],"use":[],"phase":"running","succeeded":false,"unreachable_at":null}],"rendezvous":{"address":"","torch_port":31097,"horovod_port":31099,"secret":"23c6612f4826867323a7711a81332876"},"launched_at":1000.0,"borrowed_from":null,"released":true,"started_at":1000.0,"ended_at":null,"failure":null}],"timeline":[{"at":1000.0,"what":"submitted"},{"at":1000.0,"what":"launched on a, b"},{"at":1000.0,"what":"running"}],"after":[],"sweep":null,"member_of":null,"gated":false,"queued_at":0,"earlier_attempts":0}',NULL);
INSERT INTO "jobs" VALUES(3,'u1','pending',NULL,'{"id":3,"user":"u1","name":"echo","demand":{"slots":1,"least_slots":null,"patience_s":0,"time_limit_s":null,"grace_s":10.0,"preemptible":false,"gpus_per_slot":1,"hosts":null,"per_host":false,"slot_per_host":false,"port_per_rank":true,"require":[],"prefer":[],"millicpus_per_rank":null,"memory_per_rank_mib":null},"submitted_at":1000.0,"priority":0,"retries":0,"no_requeue":false,"retry_at":0,"state":"pending","cancelling":false,"ended_at":null,"attempts":[],"timeline":[{"at":1000.0,"what":"submitted"}],"after":[2],"sweep":{"size":2,"max_parallel":1,"under_way":0,"ended":{}},"member_of":null,"gated":true,"queued_at":0,"earlier_attempts":0}','u1 key');
INSERT INTO "jobs" VALUES(4,'u1','pending',NULL,'{"id":4,"user":"u1","name":"echo[n=a]","demand":{"slots":1,"least_slots":null,"patience_s":0,"time_limit_s":null,"grace_s":10.0,"preemptible":false,"gpus_per_slot":1,"hosts":null,"per_host":false,"slot_per_host":false,"port_per_rank":true,"require":[],"prefer":[],"millicpus_per_rank":null,"memory_per_rank_mib":null},"submitted_at":1000.0,"priority":0,"retries":0,"no_requeue":false,"retry_at":0,"state":"pending","cancelling":false,"ended_at":null,"attempts":[],"timeline":[{"at":1000.0,"what":"submitted"}],"after":[],"sweep":null,"member_of":3,"gated":true,"queued_at":0,"earlier_attempts":0}',NULL);
INSERT INTO "jobs" VALUES(5,'u1','pending',NULL,'{"id":5,"user":"u1","name":"echo[n=b]","demand":{"slots":1,"least_slots":null,"patience_s":0,"time_limit_s":null,"grace_s":10.0,"preemptible":false,"gpus_per_slot":1,"hosts":null,"per_host":false,"slot_per_host":false,"port_per_rank":true,"require":[],"prefer":[],"millicpus_per_rank":null,"memory_per_rank_mib":null},"submitted_at":1000.0,"priority":0,"retries":0,"no_requeue":false,"retry_at":0,"state":"pending","cancelling":false,"ended_at":null,"attempts":[],"timeline":[{"at":1000.0,"what":"submitted"}],"after":[],"sweep":null,"member_of":3,"gated":true,"queued_at":0,"earlier_attempts":0}',NULL);
CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "settings" VALUES('framework_id','f-0000');
CREATE TABLE specs (job INTEGER PRIMARY KEY REFERENCES jobs, spec TEXT NOT NULL);
INSERT INTO "specs" VALUES(1,'{"command": ["true"], "env": {"A": "1"}}');
INSERT INTO "specs" VALUES(2,'{"command": ["true"], "env": {"A": "1"}}');
INSERT INTO "specs" VALUES(3,'{"command": ["echo", "{n}"], "launcher": "tensorflow", "sweep": {"n": ["a", "b"]}, "max_parallel": 1, "after": [2], "upload": "/code", "upload_id": "0000000000000000000000000000000000000000000000000000000000000000"}');
CREATE TABLE tokens (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        hash TEXT NOT NULL UNIQUE,
        user TEXT NOT NULL,
        admin INTEGER NOT NULL,
        created_at REAL NOT NULL
    );
INSERT INTO "tokens" VALUES(1,'0123','nobody',0,1000.0);
CREATE INDEX jobs_by_state ON jobs (state, id);
CREATE UNIQUE INDEX jobs_by_submit_key ON jobs (submit_key);
CREATE INDEX jobs_by_end ON jobs (ended_at);
CREATE INDEX jobs_by_user ON jobs (user, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',5);
INSERT INTO "sqlite_sequence" VALUES('tokens',1);
COMMIT;
PRAGMA user_version = 4;

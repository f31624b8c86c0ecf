-- Cordon's records in PostgreSQL, as rsyslog.conf feeds them. Run it once, in an empty database,
-- after `CREATE ROLE rsyslog LOGIN PASSWORD '…'`.

CREATE SCHEMA cordon;

CREATE TYPE cordon.severity AS ENUM ('info', 'low', 'medium', 'high', 'critical');

CREATE TABLE cordon.events (
    session text NOT NULL,
    seq bigint NOT NULL,
    time timestamptz NOT NULL,
    host text NOT NULL,
    username text,
    type text NOT NULL,
    decision text NOT NULL,
    -- A record of an older Cordon has none.
    severity cordon.severity,
    finding text,
    report_only boolean NOT NULL,
    rule text NOT NULL,
    source text NOT NULL,
    path text,
    domain text,
    bytes_sent bigint,
    bytes_received bigint,
    count bigint NOT NULL,
    -- The whole record, for every other member.
    record jsonb NOT NULL,
    -- A record may arrive twice. Two that differ both stay, for `cordon audit verify` to find.
    digest bytea NOT NULL,
    PRIMARY KEY (session, seq, digest)
);

CREATE INDEX ON cordon.events (time);
CREATE INDEX ON cordon.events USING hash (domain) WHERE domain IS NOT NULL;
CREATE INDEX ON cordon.events (time) WHERE finding IS NOT NULL OR report_only;
CREATE INDEX ON cordon.events (host, time DESC) WHERE type = 'session';

-- What is no record. An error would make rsyslog try its whole batch again for ever.
CREATE TABLE cordon.rejected (
    time timestamptz NOT NULL DEFAULT now(),
    host text,
    message text,
    error text
);

CREATE FUNCTION cordon.receive(sender text, message text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    storable text;
    r jsonb;
BEGIN
    -- jsonb cannot hold U+0000, and a command must not hide a record by putting one in it.
    storable := regexp_replace(message, '(?<!\\)((?:\\\\)*)\\u0000', '\1\\ufffd', 'g');
    r := storable::jsonb;
    IF storable <> message THEN
        r := r || '{"truncated": true}';
    END IF;
    r := jsonb_build_object('host', sender) || r;
    INSERT INTO cordon.events VALUES (
        r->>'session', (r->>'seq')::bigint, (r->>'time')::timestamptz, r->>'host',
        coalesce(r->>'user', r->>'uid'), r->>'type', r->>'decision',
        (r->>'severity')::cordon.severity, r->>'finding', r ? 'report_only',
        r->>'rule', r->>'source', r->>'path', r->>'domain',
        (r->>'bytes_sent')::bigint, (r->>'bytes_received')::bigint, (r->>'count')::bigint,
        r, sha256(convert_to(r::text, 'UTF8'))
    ) ON CONFLICT DO NOTHING;
EXCEPTION WHEN data_exception OR not_null_violation OR program_limit_exceeded THEN
    INSERT INTO cordon.rejected (host, message, error) VALUES (sender, message, SQLERRM);
END
$$;

-- rsyslog can add records, and can neither read nor change them.
REVOKE ALL ON FUNCTION cordon.receive FROM PUBLIC;
GRANT USAGE ON SCHEMA cordon TO rsyslog;
GRANT EXECUTE ON FUNCTION cordon.receive TO rsyslog;

-- What each machine's latest session ran under.
CREATE VIEW cordon.machines AS
SELECT DISTINCT ON (host)
    host,
    time AS last_seen,
    record->>'version' AS cordon_version,
    record->>'policy_name' AS policy_name,
    (record->>'policy_version')::bigint AS policy_version,
    record->>'managed_hash' AS managed_hash
FROM cordon.events
WHERE type = 'session'
ORDER BY host, time DESC;

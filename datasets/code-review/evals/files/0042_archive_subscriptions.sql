-- PostgreSQL 15. subscriptions holds about two million rows.
-- Its columns: id, account_id, plan, status (active, paused, cancelled, expired), ended_at.
-- subscriptions_archive has the same columns. The runner autocommits each statement.

-- Move subscriptions that ended before 2023 to the archive.
INSERT INTO subscriptions_archive (id, account_id, plan, status, ended_at)
SELECT id, account_id, plan, status, ended_at
FROM subscriptions
WHERE status IN ('cancelled', 'expired')
  AND ended_at < DATE '2023-01-01';

DELETE FROM subscriptions
WHERE status = 'cancelled' OR status = 'expired'
  AND ended_at < DATE '2023-01-01';

-- Billing needs a currency on each subscription.
ALTER TABLE subscriptions ADD COLUMN currency char(3) NOT NULL;

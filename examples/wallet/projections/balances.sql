SELECT _stream AS account, sum(IF(_type = 'Debited', -amount, coalesce(amount, 0))) AS balance
FROM accounts
GROUP BY _stream

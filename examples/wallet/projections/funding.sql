SELECT source._type AS source, sum(amount) AS total
FROM accounts
WHERE _type = 'Credited'
GROUP BY source._type

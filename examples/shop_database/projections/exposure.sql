SELECT c.country, sum(o.total) AS total
FROM latest.orders o JOIN latest.customers c ON c.id = o.customer
WHERE o.status = 'open' GROUP BY c.country

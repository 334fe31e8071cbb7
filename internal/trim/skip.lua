-- Moves the group ARGV[1] on to the ID ARGV[2], unless its consumers are past that already.
for _, group in ipairs(groups(KEYS[1], {})) do
  if group.name == ARGV[1] and older(group['last-delivered-id'], ARGV[2]) then
    redis.call('XACK', KEYS[1], ARGV[1], '0-0') -- out of memory, 6.2 takes XGROUP only after another write
    return redis.call('XGROUP', 'SETID', KEYS[1], ARGV[1], ARGV[2])
  end
end
return redis.status_reply('OK')

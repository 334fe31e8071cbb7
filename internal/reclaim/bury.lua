-- Moves exhausted entries from the stream KEYS[1] to the dead letters at KEYS[2], as far as
-- the limits allow. Returns how many it moved, how many had vanished, how many of the IDs
-- it dealt with, and what stopped it: nothing, "full" or "surge".
local key, dead, group = KEYS[1], KEYS[2], ARGV[1]
local min_idle, max_deliveries, capacity = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local allowed, window = tonumber(ARGV[5]), tonumber(ARGV[6])
local FIRST_ID = 7
local MOST_WORDS = 7000 -- Lua cannot pass many more to a command

-- The dead letters themselves are the count, so the limit holds across proxies and restarts.
local now = redis.call('TIME')
local since = string.format('%.0f', now[1] * 1000 + math.floor(now[2] / 1000) - window)
for _, letter in ipairs(redis.call('XRANGE', dead, since, '+')) do
  if letter[2][4] == group then allowed = allowed - 1 end
end
local room = capacity - redis.call('XLEN', dead)

local function packed(words)
  local parts = {'*' .. #words .. '\r\n'}
  for i, word in ipairs(words) do parts[i + 1] = '$' .. #word .. '\r\n' .. word .. '\r\n' end
  return table.concat(parts)
end

local moved, vanished = 0, 0
for i = FIRST_ID, #ARGV do
  if room - moved <= 0 then return {moved, vanished, i - FIRST_ID, 'full'} end
  if allowed - moved <= 0 then return {moved, vanished, i - FIRST_ID, 'surge'} end
  local id = ARGV[i]
  local pending = redis.call('XPENDING', key, group, id, id, 1)[1]
  local entry = redis.call('XRANGE', key, id, id)[1]
  if not entry then
    vanished = vanished + redis.call('XACK', key, group, id)
  elseif pending and (pending[3] < 0 or pending[3] >= min_idle) and pending[4] >= max_deliveries then
    local fields, format = entry[2], 'plain'
    if #fields > MOST_WORDS then fields, format = {'streamguard:packed', packed(fields)}, 'packed' end
    -- Scripts do not roll back, so the copy comes first.
    redis.call('XADD', dead, '*', 'streamguard:key', key, 'streamguard:group', group, 'streamguard:id', id,
      'streamguard:deliveries', string.format('%.0f', math.min(pending[4], 2 ^ 53)), 'streamguard:fields', format, unpack(fields))
    redis.call('XACK', key, group, id)
    moved = moved + 1
  end
end
return {moved, vanished, #ARGV - FIRST_ID + 1, ''}

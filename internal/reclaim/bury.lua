-- Moves exhausted entries from the stream KEYS[1] to the dead letters at KEYS[2], as far as
-- the limits allow. KEYS[3] holds the group's latest by when they were made, so that
-- the surge limit holds across proxies and restarts. Returns the IDs that it moved, and what
-- stopped it: "", "full" or "surge".
local key, dead, times, group = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local min_idle, max_deliveries, capacity = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local surge, window = tonumber(ARGV[5]), tonumber(ARGV[6])
local FIRST_ID = 7
local MOST_WORDS = 7000 -- Lua cannot pass many more to a command

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local since = string.format('%.0f', now - window)
local moved = {}
local function result(stop)
  table.insert(moved, stop)
  return moved
end

for i = FIRST_ID, #ARGV do
  if redis.call('XLEN', dead) >= capacity then return result('full') end
  if redis.call('ZCOUNT', times, since, '+inf') >= surge then return result('surge') end
  local id = ARGV[i]
  local pending = redis.call('XPENDING', key, group, id, id, 1)[1]
  local entry = redis.call('XRANGE', key, id, id)[1]
  if entry and pending and (pending[3] < 0 or pending[3] >= min_idle) and pending[4] >= max_deliveries then
    local fields, format = entry[2], 'plain'
    if #fields > MOST_WORDS then fields, format = {'streamguard:packed', packed(fields)}, 'packed' end
    -- Scripts do not roll back, so the copy comes first.
    local letter = redis.call('XADD', dead, '*', 'streamguard:key', key, 'streamguard:group', group, 'streamguard:id', id,
      'streamguard:deliveries', string.format('%.0f', math.min(pending[4], 2 ^ 53)), 'streamguard:fields', format, unpack(fields))
    redis.call('XACK', key, group, id)
    redis.call('ZADD', times, string.format('%.0f', now), letter .. id)
    redis.call('ZREMRANGEBYSCORE', times, '-inf', '(' .. since)
    redis.call('PEXPIRE', times, window)
    table.insert(moved, id)
  end
end
return result('')

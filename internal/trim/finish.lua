-- Removes the stream KEYS[1] with its notes KEYS[2], or destroys one of its groups, if it is still
-- as it was when rules.Ending found it finished. Returns the length before, or -1.
local key, notes, what, idle = KEYS[1], KEYS[2], take(), tonumber(take())
local all = groups(key, {})
if not all then return -1 end

local function active(group)
  for _, consumer in ipairs(group.consumers > 0 and redis.call('XINFO', 'CONSUMERS', key, group.name) or {}) do
    if named(consumer).idle < idle then return true end
  end
end

local length = redis.call('XLEN', key)
if what == 'group' then
  local name, delivered, pending = take(), take(), tonumber(take())
  for _, g in ipairs(all) do
    if g.name == name and g['last-delivered-id'] == delivered and g.pending == pending and not active(g) then
      redis.call('HDEL', notes, 'group:' .. name)
      redis.call('XGROUP', 'DESTROY', key, name)
      return length
    end
  end
  return -1
end

local lastID, most, groupCount, noted, protects, ignored = take(), tonumber(take()), tonumber(take()), tonumber(take()), take() == '1', takeSet()
local info = named(redis.call('XINFO', 'STREAM', key))
if info['last-generated-id'] ~= lastID or length > most or #all ~= groupCount then return -1 end
if tonumber(redis.call('HMGET', notes, 'active')[1] or 0) > noted then return -1 end
for _, g in ipairs(all) do
  if active(g) or length > 0 and protects and not ignored[g.name] and needsAny(key, g, info['last-entry'][1]) then return -1 end
end
redis.call('UNLINK', key, notes)
return length

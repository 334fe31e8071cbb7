-- Lua's numbers cannot hold an ID's parts, so IDs are compared as padded text.
local function padded(id)
  local ms, seq = string.match(id, '^(%d+)-(%d+)$')
  return string.rep('0', 20 - #ms) .. ms .. string.rep('0', 20 - #seq) .. seq
end

local function older(a, b) return padded(a) < padded(b) end

-- groups returns XINFO GROUPS as tables by field name, which 6.2 has fewer of.
local function groups(key)
  local all = {}
  for n, fields in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    all[n] = {}
    for i = 1, #fields, 2 do all[n][fields[i]] = fields[i + 1] end
  end
  return all
end


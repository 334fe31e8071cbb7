-- What XINFO STREAM says of the ends of KEYS[1], without the entries' fields.
local info, fields = {}, redis.call('XINFO', 'STREAM', KEYS[1])
for i = 1, #fields, 2 do info[fields[i]] = fields[i + 1] end
local function id(entry) return entry and entry[1] or '' end
return {string.format('%.0f', info.length), string.format('%.0f', info['entries-added'] or 0), info['last-generated-id'],
  info['max-deleted-entry-id'] or '', id(info['first-entry']), id(info['last-entry'])}

-- packed encodes a list of words as a RESP array.
local function packed(words)
  local parts = {'*' .. #words .. '\r\n'}
  for i, word in ipairs(words) do parts[i + 1] = '$' .. #word .. '\r\n' .. word .. '\r\n' end
  return table.concat(parts)
end

